"""Twenty families of image models give eager's answers at full size, in inference.

Tracing them is slow, so they run only with GK_PRETRAINED=1.
"""

import copy
import os

import pytest
import timm
import torch
from support import Compiled

FAMILIES = """
    resnet18 resnext26ts seresnet18 mobilenetv2_100 mobilenetv3_small_100 efficientnet_b0
    regnety_002 convnext_atto densenet121 vgg11 inception_v3 ghostnet_100 repvgg_a0 dla34
    nf_regnet_b0 vit_tiny_patch16_224 swin_tiny_patch4_window7_224 poolformer_s12 mobilevit_xxs
    pit_ti_224
""".split()  # noqa: SIM905


@pytest.mark.skipif(not os.environ.get("GK_PRETRAINED"), reason="needs GK_PRETRAINED=1")
@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_inference(name):
    model, image = timm.create_model(name), torch.randn(1, 3, 224, 224)
    # With the initial statistics, activations would vanish or explode.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model(torch.randn(2, 3, 224, 224))
    exact = copy.deepcopy(model.eval()).double()(image.double())

    compiled = Compiled(model)
    error, eagers_error = ((f(image) - exact).norm() for f in (compiled, model))
    assert error <= 2 * eagers_error + 1e-5 * exact.norm()
    compiled.assert_fused(["as_strided"])
