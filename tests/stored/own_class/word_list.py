GOOD = {"great", "lovely", "fine", "superb"}
