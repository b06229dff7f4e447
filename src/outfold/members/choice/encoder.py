"""Any backbone, fine-tuned to score each option, under a softmax over a row's options."""

from collections.abc import Sequence

from outfold.data.text import Text
from outfold.members.choice.inputs import Question
from outfold.members.choice.network import ChoiceNetwork
from outfold.members.choice.reader import Reader
from outfold.members.neural import Neural


class ChoiceEncoder(Reader, Neural):
    def prepare(self, texts: Sequence[Text]) -> Sequence[Question]:
        questions = self.compose(texts)
        self.attach(questions)
        return questions

    def build(self) -> ChoiceNetwork:
        return ChoiceNetwork(self.backbone, self.settings, self.targets)
