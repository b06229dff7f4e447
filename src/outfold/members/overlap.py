from outfold.members.choice.settings import OverlapSettings as OverlapSettings
