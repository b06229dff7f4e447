"""What a decoder is asked when its settings do not say, and the words that answer it."""

from collections.abc import Callable
from string import ascii_uppercase
from typing import NamedTuple

from outfold.tasks import Task

_MOST_LISTED = 60  # Classes. A longer list would crowd out the text.


class Question(NamedTuple):
    prompt: str
    answers: list[str]  # One for each of the target's outputs, or no and yes. Empty where words cannot answer.


def answer_count(task: Task) -> int:
    """How many answers a target takes. One that is a number takes none."""
    return 0 if not task.head.gives_probabilities else task.width if task.has_columns else 2


def option_labels(count: int) -> list[str]:
    return list(ascii_uppercase[:count]) if count <= len(ascii_uppercase) else [str(n + 1) for n in range(count)]


def usual_answers(task: Task) -> list[str]:
    """No and yes, the options' letters, or the classes' names."""
    if not answer_count(task):
        return []
    if task.unit == "option":
        return option_labels(task.width)
    return list(task.classes) if task.has_columns else ["No", "Yes"]


def usual_question(task: Task, are_tokens: Callable[[list[str]], bool]) -> Question:
    """A question made of the target's name. It stands before the text, where it is computed once for all rows."""
    name, answers = task.name.replace("_", " "), usual_answers(task)
    if task.unit == "option":
        return Question("Answer with the letter of the best option.\n\n{text}\n{options}", answers)
    if not answers or len(answers) > _MOST_LISTED:
        return Question(f"Judge this text for: {name}.\n\n{{text}}", [])
    if not task.has_columns:
        return Question(f'Does "{name}" apply to this text? Answer Yes or No.\n\n{{text}}', answers)
    if are_tokens(answers):
        return Question(f"Give this text's {name}. Answer with one of: {', '.join(answers)}.\n\n{{text}}", answers)
    letters = option_labels(len(answers))
    listed = "\n".join(f"{letter}. {answer}" for letter, answer in zip(letters, answers, strict=True))
    return Question(f"Give this text's {name}. Answer with its letter.\n{listed}\n\n{{text}}", letters)
