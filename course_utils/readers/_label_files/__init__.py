"""The formats of keypoint files. Each reader returns a dict, with None for what a file does not hold.

It has the "names" of K points, and for N instances their "keypoints" as (N, K, 2) and "visibility" as (N, K),
the "file" or the "image" itself, that image's "size" and "image_id", and a "box" as XYWH or as four NaN.
"""
