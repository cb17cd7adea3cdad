import pytest
import torch

from latentda.inference.methods.kalman import analysis


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sensitivity", [1.0, 1e3])
@pytest.mark.parametrize("values", [6, 90])
def test_the_mean_moves_by_the_dense_kalman_gain(values, sensitivity, dtype):
    generator = torch.Generator().manual_seed(0)
    members, matrix = (torch.randn(shape, generator=generator).double() for shape in ((30, 3), (3, values)))
    misfit = (sensitivity * (members @ matrix + 1).tanh()).to(dtype)

    joint = torch.cat([members, misfit.double()], 1).T.cov()
    gain = joint[:3, 3:] @ torch.linalg.inv(joint[3:, 3:] + 2 * torch.eye(values))
    expected = members.mean(0) - gain @ misfit.double().mean(0)

    moved = analysis(members[None], misfit[None], 2.0, generator)[0]
    torch.testing.assert_close(moved.mean(0), expected, rtol=0, atol=1e-4)
