"""Decision theory: from a posterior and a loss to an action, and from a rule to its risk."""

from partialbayes.decisions import losses
from partialbayes.decisions.actions import BayesAction, bayes_action, bayes_prediction

__all__ = ["BayesAction", "bayes_action", "bayes_prediction", "losses"]
