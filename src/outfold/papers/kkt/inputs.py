from outfold.members.choice.inputs import Composer as Composer
