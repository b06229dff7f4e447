"""What a decoder is asked when its settings do not say, and the words that answer it."""

from string import ascii_uppercase

from outfold.tasks import Task

_MOST_LISTED = 60  # Classes. A longer list would crowd out the text.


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


def usual_prompt(task: Task, answers: list[str]) -> str:
    """A question made of the target's name. It stands before the text, where it is computed once for all rows."""
    name = task.name.replace("_", " ")
    if task.unit == "option":
        return "Answer with the letter of the best option.\n\n{text}\n{options}"
    if not 0 < len(answers) == answer_count(task) <= _MOST_LISTED:
        question = f"Judge this text for: {name}."
    elif not task.has_columns:
        question = f'Does "{name}" apply to this text? Answer {answers[1]} or {answers[0]}.'
    elif answers == task.classes:
        question = f"Give this text's {name}. Answer with one of: {', '.join(answers)}."
    else:
        listed = "".join(f"\n{answer}. {label}" for answer, label in zip(answers, task.classes, strict=True))
        question = f"Give this text's {name}. Answer with its label in this list.{listed}"
    return question + "\n\n{text}"
