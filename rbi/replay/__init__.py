"""The replay in the learner's memory: stored rows, windows, priorities, and the DataLoader over them."""
