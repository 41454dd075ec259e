"""Tasks. fairseq's --user-dir scan imports this package first, which initializes the command."""

from slt_fairseq.fairseq_patches.patch_list import initialize_command
from slt_fairseq.fairseq_patches.user_dir import is_importing_user_dir

if is_importing_user_dir():
    initialize_command()
