"""What least squares alone allows: every ridge at once, the evidence, and whitening."""
