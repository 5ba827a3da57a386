format: 1
title: None, trained from scratch
builtin: random
licence: MIT
citation: The network starts from random weights
