import pytest
import torch

from kgzoo.data.loading import load
from kgzoo.models import KGAT
from kgzoo.training.ranking import TrainingRows
from tests.graphs import clubs


@pytest.mark.parametrize("loss", ["softmax", "bpr", "bce"])
def test_losses_match_their_equations(loss):
    data = load(clubs(users=8), task="recommendation")
    model = KGAT(loss=loss, hide_targets=False, l2=0.1, temperature=None).attach(data)
    training = model.graph.once(TrainingRows)
    rows = torch.arange(0, len(training.pairs), 3)
    torch.manual_seed(0)
    negatives = training.negatives(training.pairs[rows, 0])[0]
    torch.manual_seed(0)
    got = model.loss(rows)
    users, items, train = model.predictor.users, model.predictor.items, data.splits.train.tolist()
    weights = torch.tensor([sum(u == user for u, _ in train) ** -0.7 for user, _ in train])
    losses, squares = [], []
    for (user, item), negative in zip(training.pairs[rows].tolist(), negatives, strict=True):
        scores = items @ users[user]
        others = [other for other in training.warm_items.tolist() if [user, other] not in train]
        forms = {
            "softmax": -scores[[item, *others]].log_softmax(0)[0],
            "bpr": -(scores[item] - scores[negative]).sigmoid().log(),
            "bce": -(scores[item].sigmoid().log() + (1 - scores[negative].sigmoid()).log()) / 2,
        }
        losses.append(forms[loss])
        squares.append(sum(v.square().sum() for v in [users[user], items[item], items[negative] * (loss != "softmax")]))
    torch.testing.assert_close(got["ranking"], (torch.stack(losses) * weights[rows] / weights.mean()).mean())
    torch.testing.assert_close(got["l2"], 0.1 * torch.stack(squares).mean() / 2)


def test_a_sampled_softmax_excludes_just_the_users_own_items():
    training = KGAT().attach(load(clubs(), task="recommendation")).graph.once(TrainingRows)
    users = torch.tensor([1, 4, 7])
    candidates, excluded = training.candidates(users, 9)
    got = set(zip(users[excluded.targets].tolist(), candidates[excluded.sources].tolist(), strict=True))
    assert len(candidates.unique()) == 9
    assert got == {(u, i) for u, i in training.pairs.tolist() if u in users and i in candidates}
