"""Testing one rule: every target, and each keypoint slot, makes the move that its image makes.

`views` keeps the images and targets of the reads in the record. The other files need the extra
`audit`. `registration` finds an image's move between two reads, and `following` compares a target's with it.
`verdicts` gathers the findings of `alignment`, `slots` and `warping`.
"""
