"""KKT (Li, Zhang and Zhao, 2020): multiple choice on a dialogue, refined by its key turns and by knowledge."""
