"""Importing this module registers our classes and users' plugins with fairseq, and nothing else.

Python code that drives fairseq itself must also call `apply_patches()`.
"""

import slt_fairseq.criterions.ctc
import slt_fairseq.criterions.translation
import slt_fairseq.criterions.vlp
import slt_fairseq.models.gfslt
import slt_fairseq.models.recognizer
import slt_fairseq.models.signformer
import slt_fairseq.models.transformer
import slt_fairseq.optim.adamw
import slt_fairseq.optim.lr_schedulers
import slt_fairseq.tasks.glossing
import slt_fairseq.tasks.recognition
import slt_fairseq.tasks.scorer
import slt_fairseq.tasks.translation
import slt_fairseq.tasks.vlp  # noqa: F401
from slt_fairseq.fairseq_patches.patch_list import apply_patches
from slt_fairseq.models.plugin_encoder import register_plugin_encoders

__all__ = ["apply_patches"]

register_plugin_encoders()  # which first loads the users' plugins
