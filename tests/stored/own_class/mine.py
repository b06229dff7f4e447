from dataclasses import replace

import numpy as np
import word_list

import outfold


class Counts(outfold.Model):
    """Keeps outfold's own objects among what `fit` sets, so that its pickle names their modules."""

    class Settings(outfold.Member):
        degree: int = 1

    def prepare(self, texts):
        return list(texts)

    def count(self, items):
        return [sum(word in word_list.GOOD for word in text.parts[0].split()) for text in items]

    def fit(self, items, labels, training):
        context, training = replace(self.context, files={}, cache=None), replace(training, checkpoint=None)
        self.seen, self.kept = items[:2], (self.targets["stars"], self.settings, context, training)
        known = ~np.isnan(labels["stars"])
        self.curve = np.polyfit(np.array(self.count(items))[known], labels["stars"][known], self.settings.degree)

    def predict(self, items):
        assert self.seen[0].parts
        assert (self.kept[0].kind, self.kept[1].degree) == ("regression", 1)
        return {"stars": np.polyval(self.curve, self.count(items))}
