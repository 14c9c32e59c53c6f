"""Testing one rule: every target, and each keypoint slot, makes the move that its image makes.

`reading` reads samples again, and `views` keeps their images and targets. The other files need the extra
`audit`. `registration` finds an image's move between two reads, and `following` compares a target's with it.
`verdicts` gathers the findings of `alignment`, `slots` and `warping`.
"""
