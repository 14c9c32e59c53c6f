# %% [markdown]
# # 00 · Start here
#
# A bug in a model usually stops the program. A bug in a data pipeline usually does not. The shapes fit, the
# loss goes down, and the network ends up a little worse than it should be, for a reason nobody looks for.
# This course shows you those bugs one at a time, on real pictures, and has you mend each one.
#
# In the next ten minutes you will:
#
# - check that your computer is ready;
# - meet your first silent bug;
# - solve one exercise, to learn how they work;
# - find the lesson for the problem you came with.
#
# Click a cell and press **Shift + Enter** to run it and move on.

# %% [markdown]
# ## Is everything installed?
#
# The doctor imports each package, tries your GPU if you have one, and starts two worker processes. Every
# line should begin with `ok`. A line that begins with `FAIL` comes with its remedy. You need no GPU, and
# from here on no network.

# %%
from course_utils import lab

ready = lab.doctor()

# %% [markdown]
# ## A first silent bug
#
# `lab` holds the course's photographs, plots and exercise checks. Here is a photograph the way PyTorch
# stores one: channels first, then rows, then columns.

# %%
lab.setup()
cat = lab.photo("cat")
print(cat.shape, cat.dtype)

# %% [markdown]
# NumPy and matplotlib want the channels last, so we need the shape `(300, 451, 3)`. There is a method whose
# very name promises to change a shape.
#
# > **Predict.** Will the next cell raise an error, show the cat, or do something else? Decide before you
# > run it. The lessons ask this often, because a surprise is what you will remember.

# %%
reshaped = cat.reshape(300, 451, 3)
lab.show({"the photograph": cat, "after reshape": reshaped.numpy()}, "The right shape, and the wrong picture")

# %% [markdown]
# No error, and nine grey cats. In memory, all the red values come first, then all the green, then all the
# blue. `reshape` leaves them in that order and only cuts the line of numbers in new places, so three
# neighbouring *red* values become the red, green and blue of one pixel. Neighbours are nearly equal, which
# makes the pixel grey. Each new row uses up three old rows, so three cats stand side by side, and the bands
# from top to bottom are the old red, green and blue.
#
# A network would train on this without complaint. The only thing that gave it away was looking at the
# picture, and that is the habit this course is about.

# %% [markdown]
# ### Exercise · Put the channels last
#
# Write `channels_last`, which takes a tensor of shape `(C, H, W)`, for channels, height and width, and
# returns one of shape `(H, W, C)` with the picture intact. Replace the line that says
# `raise NotImplementedError`, run the cell, then run the check below it.
#
# Try `image.reshape(300, 451, 3)` or `image.transpose(0, 2)` first, to see how a check answers a mistake.
#
# <details><summary>Hint 1</summary>
#
# You want to reorder the *dimensions*, and have every value move along with them.
#
# <details><summary>Hint 2</summary>
#
# `permute` takes the old dimensions in their new order. The height was dimension 1, and now it should come
# first.
#
# </details>
# </details>


# %% tags=["exercise"]
def channels_last(image):
    # BEGIN SOLUTION
    return image.permute(1, 2, 0)
    # END SOLUTION


# %%
if lab.check("00-channels-last", channels_last):
    lab.show([channels_last(cat).numpy()], "Your result")

# %% [markdown]
# A check answers `✓` for solved, `✗` with the mistake it found, or `○` for not yet tried. An unsolved
# exercise never stops the cells after it, so you can skip one and come back. If you are stuck after the
# hints, look for a `solutions` folder beside this notebook. In a class, your instructor may hand it out
# later.

# %% [markdown]
# ## From symptom to lesson
#
# The lessons build on one another, and each takes about an hour. If you came with a problem, you can also
# start from its row.
#
# | What you see | Lesson |
# |---|---|
# | The validation score will not hold still | [01 Datasets and loaders](01_datasets_and_loaders.ipynb) |
# | Samples decay over the epochs | [02 Views and clones](02_views_and_clones.ipynb) |
# | Flipping made a keypoint model worse | [03 Flipping keypoints](03_flipping_keypoints.ipynb) |
# | You decode a huge image to use one small patch | [04 Multi-crop batches](04_multi_crop_batches.ipynb) |
# | You change the dataset during training, and nothing happens | [05 Worker copies](05_worker_copies.ipynb) |
# | "Random" values repeat, or samples arrive twice | [05 Worker copies](05_worker_copies.ipynb) |
# | Random sizes cannot be stacked | [06 One scale for each batch](06_one_scale_per_batch.ipynb) |
# | A resize spoils masks or flow | [07 Masks, flow and disparity](07_masks_flow_disparity.ipynb) |
# | A whole batch gets one augmentation | [08 Augmentation on the GPU](08_gpu_augmentation.ipynb) |
# | Training waits for data | [09 Fast augmentation](09_fast_augmentation.ipynb) |
# | Several GPUs hang, or a resumed run differs | [10 Many devices](10_many_devices.ipynb) |
# | It trains badly, and you do not know why | [11 Capstone](11_capstone.ipynb) |
#
# Every lesson has the same rhythm: predict, run the natural code, see the damage, build the fix in plain
# PyTorch, check it. After that you meet the version in `course_utils`, a small library you can take into
# your own projects.
#
# If a notebook gets into a strange state, choose **Kernel → Restart Kernel and Run All Cells**. Your
# answers stay as you typed them.

# %%
lab.summary()
