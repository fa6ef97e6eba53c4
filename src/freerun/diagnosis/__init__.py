"""What a log says about itself, before any model is fitted: glitches, feedback, dead times and excitation."""
