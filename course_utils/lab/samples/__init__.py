"""The sample data of the lessons: real photographs, drawn faces and drawn scenes."""
