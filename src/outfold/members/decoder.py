"""A causal language model that reads a prompt, with LoRA adapters and a head on its last token."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from outfold.data.text import Text
from outfold.errors import InputError, suggest
from outfold.members.base import Training
from outfold.members.neural import Neural
from outfold.members.pretrained import CuttingSettings, FineTunedSettings, OnBackbone
from outfold.members.questions import answer_count, option_labels, usual_answers, usual_prompt
from outfold.tasks import Task, Values
from outfold.validation import Strings

if TYPE_CHECKING:
    from outfold.backbones.decoder.backbone import DecoderBackbone
    from outfold.backbones.decoder.prompts import Prompt, Prompter
    from outfold.training.network import Network

_PLAIN_ENDING = "\n\nAnswer:"  # Without a chat format, nothing else says that the text is over.


class DecoderSettings(FineTunedSettings, CuttingSettings):
    implementation = "outfold.members.decoder:Decoder"
    units = ("row", "option")

    prompt: str | None = None
    chat: bool | None = None  # When left out: if the tokenizer has a chat format.
    answers: dict[str, Strings] = {}
    lora: NonNegativeInt = 16
    bits: Literal[4, 8, 16] = 16
    gradient_checkpointing: bool | None = None  # When left out: in the passes that need it.
    max_length: int = Field(512, ge=8)
    keep: Literal["start", "end", "both"] = "both"
    epochs: NonNegativeFloat = 2
    batch_size: PositiveInt = 16
    lr: PositiveFloat = 1e-3
    head_lr: PositiveFloat = 2e-3

    @validator(mode="after")
    def _suits_a_decoder(self) -> Self:
        if self.train_embeddings or self.compile:
            raise ValueError("train_embeddings and compile are for encoders; remove them")
        if self.bits < 16 and self.epochs and not self.lora:
            raise ValueError(f"weights of {self.bits} bits cannot be trained themselves; set lora = 16")
        if self.prompt is not None:
            slots = set(re.findall(r"\{(\w+)\}", self.prompt))
            if unknown := slots - {"text", "options"}:
                raise ValueError(
                    f"prompt has {{{min(unknown)}}}, but knows only {{text}} and {{options}}; name columns in the "
                    "member's text setting"
                )
            if "text" not in slots:
                raise ValueError("prompt needs {text}, where the row's text goes")
        return self

    def problem_with(self, tasks: Sequence[Task]) -> str | None:
        by_name = {task.name: task for task in tasks}
        for name in self.answers:
            if name not in by_name:
                return f"answers names '{name}', which is not one of its targets. {suggest(name, by_name)}"
        has_options = any(task.unit == "option" for task in tasks)
        if self.prompt is not None and has_options != ("{options}" in self.prompt):
            return "its prompt needs {options}. Add it." if has_options else "its rows have no {options}. Remove it."
        return super().problem_with(tasks)

    def libraries(self) -> set[str]:
        for_lora = {"peft"} if self.lora and self.epochs else set()
        return super().libraries() | for_lora | ({"accelerate", "bitsandbytes"} if self.bits < 16 else set())


class Decoder(OnBackbone, Neural):
    """With `epochs = 0` nothing depends on a fold, so `prepare` runs the whole model and the items are its outputs."""

    @cached_property
    def _checkpoint(self) -> "DecoderBackbone":
        from outfold.backbones.decoder.backbone import open_decoder

        kept = self.settings.layers[1] if self.settings.layers else None
        return open_decoder(self.context.files["backbone"], self.context.digests["backbone"], self.settings.bits, kept)

    @cached_property
    def backbone(self) -> "DecoderBackbone":
        return self._checkpoint.after(self._prompter.opening) if self._checkpoint.is_packed else self._checkpoint

    @property
    def limit(self) -> int:
        return self._checkpoint.limit(self.settings.max_length)

    @property
    def _asked(self) -> Task:
        """The target that the prompt is taken to ask about."""
        return self.targets[next(iter(self.settings.answers or self.targets))]

    @property
    def _is_chat(self) -> bool:
        has_format = bool(self._checkpoint.tokenizer.chat_template)
        if self.settings.chat and not has_format:
            raise InputError("Its backbone has no chat format. Remove chat = true, or choose an instruct model.")
        return has_format if self.settings.chat is None else self.settings.chat

    def _prompter_for(self, usual: str) -> "Prompter":
        """For the member's own prompt or, if it has none, for `usual`."""
        from outfold.backbones.decoder.prompts import Prompter

        prompt = self.settings.prompt or usual + ("" if self._is_chat else _PLAIN_ENDING)
        return Prompter(self._checkpoint.tokenizer, prompt, self._is_chat, self.limit)

    @cached_property
    def _prompter(self) -> "Prompter":
        return self._prompter_for(usual_prompt(self._asked, self._answers[self._asked.name]))

    @cached_property
    def _answers(self) -> dict[str, list[str]]:
        if self.settings.answers:
            return self.settings.answers
        task, answers = self._asked, usual_answers(self._asked)
        may_list = task.has_columns and self.settings.prompt is None  # Only our own prompt can explain letters.
        if may_list and _problem_with_answers(answers, self._prompter_for("{text}")):
            answers = option_labels(len(answers))
        return {task.name: answers}

    def _answer_tokens(self) -> dict[str, list[Any]]:
        """For the targets that words can answer, those words' tokens. The other targets' heads start at zero."""
        tokens: dict[str, list[Any]] = {}
        problem: str | None
        for name, task in self.targets.items():
            answers, count = self._answers.get(name, []), answer_count(task)
            if not count:
                problem = f"{name} is a number, which words cannot answer. Leave it out of the answers or the targets."
            elif len(answers) != count:
                problem = f"{name} needs {count} answers. Give them in answers, or leave it out of the targets."
            else:
                problem = _problem_with_answers(answers, self._prompter)
            if problem is None:
                tokens[name] = [self._prompter.token_of(answer) for answer in answers]
            elif self._needs_answers(name):
                raise InputError(problem)
        return tokens

    def _needs_answers(self, target: str) -> bool:
        return target in self.settings.answers or not self.settings.epochs

    def check(self) -> None:
        self._answer_tokens()  # Before the weights are read, which is slow.
        super().check()
        if self.backbone.language_model.head is None and any(map(self._needs_answers, self.targets)):
            raise InputError(
                "Its backbone was saved without its language-model head, so it cannot answer in words. Choose one "
                "that has it, or train the member with no answers and with epochs above 0."
            )

    def _prompts(self, texts: Sequence[Text], with_opening: bool) -> list["Prompt"]:
        return self._prompter.prompts(texts, self._answers[self._asked.name], self.settings.keep, with_opening)

    def cut(self, texts: Sequence[Text]) -> tuple[int, int]:
        self._answer_tokens()  # The options need a label each.
        return sum(item.was_cut for item in self._prompts(texts, with_opening=False)), self.limit

    def prepare(self, texts: Sequence[Text]) -> Sequence[Any]:
        from outfold.backbones.cache import attach_states

        items = self._prompts(texts, with_opening=not self.backbone.is_packed)
        attach_states(items, self.backbone, self.layers[0], self.context.cache)
        return items if self.settings.epochs or not items else list(self._new_network().outputs(items).cpu())

    def build(self) -> "Network":
        from outfold.members.networks.answering import DecoderNetwork

        return DecoderNetwork(self.backbone, self.settings, self.targets, self._answer_tokens())

    def fit(self, items: Sequence[Any], labels: Values, training: Training) -> None:
        if self.settings.epochs:
            super().fit(items, labels, training)

    def predict(self, items: Sequence[Any]) -> Values:
        import torch

        from outfold.training.objective import Objective

        if self.settings.epochs:
            return super().predict(items)
        return Objective(self.targets).predictions(torch.stack(list(items)))

    def save(self, folder: Path) -> None:
        if self.settings.epochs:
            super().save(folder)

    def load(self, folder: Path) -> None:
        if self.settings.epochs:
            super().load(folder)


def _problem_with_answers(answers: Sequence[str], prompter: "Prompter") -> str | None:
    tokens = [prompter.token_of(answer) for answer in answers]
    if None in tokens:
        return (
            f"The answer '{answers[tokens.index(None)]}' is not a single token of its backbone. Give one short word "
            'or letter for each class, as in answers = { target = ["A", "B"] }, and explain them in the prompt.'
        )
    return None if len(set(tokens)) == len(tokens) else "Two of its answers are the same token. Make them differ."
