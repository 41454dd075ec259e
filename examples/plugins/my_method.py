"""A method: recombined sentences, each signed by one signer, and used only in pre-training.

bash egs/custom/run.sh --corpus corpus.tsv --lang en --workdir work \
    --plugin my_method.py --method "baseline my_method"
"""

import slt_fairseq as slt

slt.register_method(
    slt.MethodPreset(
        name="my_method",
        description="recombined sentences from one signer, in pre-training only",
        sentences=("recombined",),
        draw="one_signer",
        pretrain_ratio="2",  # synthetic samples per real clip in stage 9
        finetune_ratio="0",  # and in stage 10
    )
)
