format: 1
title: Handwritten digits (8 × 8), as shipped with scikit-learn
builtin: digits
licence: CC BY 4.0
citation: Alpaydin and Kaynak (1998), Optical Recognition of Handwritten Digits, UCI Machine Learning Repository
