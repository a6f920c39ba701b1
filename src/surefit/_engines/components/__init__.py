"""Principal, probabilistic and independent components."""
