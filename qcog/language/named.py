"""The formulas of the named constraints, shared by proofs, tests of data and predictions.

They refer to the events A and B, which callers replace with the events of a study.
"""

#: Zero under classical probability (Zhu, Sanborn & Chater, 2020).
IDENTITIES = {
    "Z1": "P(A) + P(B) - P(A and B) - P(A or B)",
    "Z2": "P(A) + P(B and ~A) - P(B) - P(A and ~B)",
    "Z3": "P(A) + P(B and ~A) - P(A or B)",
    "Z4": "P(B) + P(A and ~B) - P(A or B)",
    "Z5": "P(A and ~B) + P(A and B) - P(A)",
    "Z6": "P(B and ~A) + P(A and B) - P(B)",
    "Z7": "P(A and ~B) + P(B and ~A) + P(A and B) - P(A or B)",
    "Z8": "P(A and ~B) + P(B and ~A) + 2*P(A and B) - P(A) - P(B)",
    "Z9": "P(A | B)*P(B) - P(B | A)*P(A)",
    "Z10": "P(A | B)*P(B) + P(A | ~B)*P(~B) - P(A)",
    "Z11": "P(B | A)*P(A) + P(B | ~A)*P(~A) - P(B)",
    "Z12": "P(B | A)*P(A) + P(A | ~B)*P(~B) - P(A)",
    "Z13": "P(A | B)*P(B) + P(B | ~A)*P(~A) - P(B)",
    "Z14": "P(A | ~B)*P(~B) + P(B) - P(B | ~A)*P(~A) - P(A)",
    "Z15": "P(A and B) - P(A | B)*P(B)",
    "Z16": "P(A and B) - P(B | A)*P(A)",
    "Z17": "P(A and B) - P(A) + P(A | ~B)*P(~B)",
    "Z18": "P(A and B) - P(B) + P(B | ~A)*P(~A)",
}

#: Positive exactly when there is a fallacy with respect to B.
CONJUNCTION_FALLACY = "P(A and B) - P(B)"
DISJUNCTION_FALLACY = "P(B) - P(A or B)"

#: The same where the order is stated: with respect to the event asked second, then the first.
ORDERED_CONJUNCTION_FALLACIES = "P(A then B) - P(B)", "P(A then B) - P(A)"
ORDERED_DISJUNCTION_FALLACIES = "P(B) - P(A or then B)", "P(A) - P(A or then B)"

#: Zero under both theories.
COMPLEMENTARITY = "P(A) + P(~A) - 1"
CONDITIONAL_COMPLEMENTARITY = "P(A | B) + P(~A | B) - 1"
DE_MORGAN = "P(A and B) + P(~A or ~B) - 1"
QQ = "P(A then ~B) + P(~A then B) - P(B then ~A) - P(~B then A)"

#: Zero under classical probability. The first is the interference term of Huang et al.'s Eq. 1.
ORDER_EFFECT = "P(A then B) - P(B then A)"
DISJUNCTION_ORDER_EFFECT = "P(A or then B) - P(B or then A)"
TOTAL_PROBABILITY = "P(B) - P(A then B) - P(~A then B)"
