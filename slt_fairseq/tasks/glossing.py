"""Text-to-gloss translation, the first half of back-translation."""

from fairseq.tasks import register_task

from slt_fairseq.data.token_store import TokenStore
from slt_fairseq.tasks.generation import GenerationTask, GenerationTaskConfig


@register_task("slt_glossing", dataclass=GenerationTaskConfig)
class GlossingTask(GenerationTask):
    target_column = "gloss"

    def open_store(self, split: str) -> TokenStore:
        texts = {clip.id: clip.text for clip in self.data.read_clips(split)}
        path, vocabulary = self.data.get_manifest_path(split), self.data.text_vocabulary
        return TokenStore(path, list(texts), texts.values(), vocabulary, "text")

    def get_vocabulary_fingerprints(self) -> dict[str, str]:
        return {
            **super().get_vocabulary_fingerprints(),
            "text": self.data.text_vocabulary.fingerprint,
        }
