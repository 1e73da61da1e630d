"""The experiments of the three papers, each as one command that resumes."""
