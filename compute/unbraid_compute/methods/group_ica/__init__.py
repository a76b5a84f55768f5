"""Group ICA of many runs, with each subject's time courses and maps by dual regression."""
