from outfold.members.choice.entailment import Judge as Judge
