"""What leaves the work folder: submissions, their scores, predictions for new rows and exports."""
