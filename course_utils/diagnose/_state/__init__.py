"""Walking what an object holds, and taking fingerprints of it."""
