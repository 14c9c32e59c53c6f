"""What the lessons need besides the library: sample data, figures, small networks and exercise checks."""

from typing import TYPE_CHECKING

from .._lazy import lazy_exports

if TYPE_CHECKING:
    from . import diagrams as diagrams
    from .charts import bars as bars
    from .charts import curves as curves
    from .charts import spread as spread
    from .checkup import doctor as doctor
    from .drawn_faces import faces as faces
    from .drawn_scenes import scene as scene
    from .drawn_scenes import scenes as scenes
    from .exercises import check as check
    from .exercises import summary as summary
    from .launching import torchrun as torchrun
    from .material import data_file as data_file
    from .photos import large_jpegs as large_jpegs
    from .photos import photo as photo
    from .photos import portrait as portrait
    from .photos import stereo_pair as stereo_pair
    from .photos import tiles as tiles
    from .pictures import show as show
    from .running import progress as progress
    from .running import setup as setup
    from .running import time_ms as time_ms
    from .training import fit as fit
    from .training import landmark_net as landmark_net
    from .training import segmentation_net as segmentation_net
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "charts": ["bars", "curves", "spread"],
            "checkup": ["doctor"],
            "diagrams": [],
            "drawn_faces": ["faces"],
            "drawn_scenes": ["scene", "scenes"],
            "exercises": ["check", "summary"],
            "launching": ["torchrun"],
            "material": ["data_file"],
            "photos": ["large_jpegs", "photo", "portrait", "stereo_pair", "tiles"],
            "pictures": ["show"],
            "running": ["progress", "setup", "time_ms"],
            "training": ["fit", "landmark_net", "segmentation_net"],
        },
    )
