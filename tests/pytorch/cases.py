"""Calls of ATen ops, by family. Each is an expression in the tensors that `operands` makes.

A family is compiled as one model for each dtype, since most of the time goes to torch.export.
"""

# ruff: noqa: E501
import math

import torch
import torch.nn.functional as F


def operands(dtype):
    """Floats are random. Integers are small, and `p` is never zero."""
    generator = torch.Generator().manual_seed(0)

    def values(*shape):
        if dtype.is_floating_point:
            return torch.randn(shape, generator=generator).to(dtype)
        return torch.randint(-5 if dtype.is_signed else 0, 6, shape, generator=generator).to(dtype)

    shapes = {
        "x": (3, 5),
        "y": (3, 5),
        "v": (5,),
        "s": (),
        "e": (0, 5),
        "t": (2, 3, 5),
        "line": (2, 4, 9),
        "image": (2, 4, 7, 6),
        "volume": (1, 2, 5, 4, 6),
        "w": (6, 2, 3, 2),
        "c": (4,),
    }
    found = {name: values(*shape) for name, shape in shapes.items()}
    found["p"] = found["y"].abs() + 1 if dtype != torch.bool else found["y"]
    found["m"] = torch.rand(3, 5, generator=generator) < 0.5
    found["i"] = torch.tensor([[2, 0, 2, 1], [1, 1, 0, 2]])
    found["u"] = torch.tensor([[2, 0, 1], [0, 1, 2]])
    found["odd"] = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.5, 1.5, -2.5])
    return found


NAMES = {"torch": torch, "F": F, "aten": torch.ops.aten, "inf": math.inf}

# These hold for every dtype but bool.
ARITHMETIC = """
x + y; x + 2; x + 2.5; torch.add(x, v, alpha=3); x - y; 2 - x; torch.sub(x, 1, alpha=2); x * s
x * m; x * 0.5; x + odd[4]; x + i[0, 0]; x + i[:1, :1]; x / p; x / 2; -x; x.abs(); x.sign(); e + v
aten.add.Scalar(x, 2, 3); aten.sub.Scalar(x, 2); aten.mul.Scalar(x, 2); aten.div.Scalar(x, 4)
x.div(p, rounding_mode="floor"); x.div(p, rounding_mode="trunc"); x // p; x // 2
aten.div.Scalar_mode(x, 2, rounding_mode="trunc"); x % p; x % 3; 7 % p; x.fmod(p); x.fmod(3)
x ** 2; x ** 3; p ** p; 2 ** p; p ** 0.5; p ** -0.5; p ** -1.0; p ** 1.7; p ** -2.0
x.maximum(y); x.minimum(v); x.clamp(1, 3); x.clamp(min=0.5); x.clamp(max=y); x.clamp(y, v)
x == y; x != 1; x < y; x <= 0.5; x > v; x >= 1; x == 1; x != y; x < 1; x <= y; x > 0; x >= s
x.ceil(); x.floor(); x.round(); x.trunc(); x.relu(); x.isnan(); x.isinf(); x.logical_not()
x.logical_and(y); x.logical_or(m); x.logical_xor(y); torch.where(m, x, v); torch.where(m, x, 2.5)
x.masked_fill(m, 3); x.masked_fill(m, s); x.to(torch.float64); x.bool(); p.to(torch.int16)
x.exp(); p.log(); p.sqrt(); p.rsqrt(); p.reciprocal(); x.sigmoid(); x.atan2(p); x.square()
"""
FUNCTIONS = """
(1 / p).acos(); p.acosh(); (1 / p).asin(); x.asinh(); x.atan(); (0.9 / p).atanh(); x.cos(); x.cosh()
x.erf(); x.exp2(); x.expm1(); p.log10(); p.log1p(); p.log2(); x.sin(); x.sinh(); (1 / p).tan()
x.tanh(); x.hypot(y); x.logaddexp(y); x.fmax(y); x.fmin(y); x.copysign(y); x.signbit(); x.frac()
F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.mish(x); F.elu(x, 0.7); F.selu(x); F.celu(x)
F.leaky_relu(x, 0.2); F.hardtanh(x, -0.5, 0.25); F.hardswish(x); F.hardsigmoid(x); F.relu6(x)
F.softplus(x, 2, 1); F.logsigmoid(x); F.prelu(image, c); F.glu(image, 1); x.lerp(y, 0.3)
odd.sign(); odd.round(); odd.isnan(); odd.isinf(); odd.relu(); odd.clamp(0, 1); odd.nan_to_num()
odd.maximum(odd.flip(0)); odd.sort(); odd.argmax(); odd.max(0); odd.topk(3); odd.isfinite()
"""
BITS = """
x & y; x | y; x ^ y; ~x; x & True; x | True; x ^ True; x + y; x * y; x.sum(); x.cumsum(1); x.amax(0)
x.any(); x.all(1); x == y; x.maximum(y); x.sign(); x.float(); x.int() << 2; x.int() >> y.int().abs()
"""
SHAPES = """
t.view(-1, 5); t.reshape(6, 5).t(); t.permute(2, 0, -2); t.transpose(0, 2).flatten(); t.unsqueeze(-1)
t[:1].squeeze(0); t.squeeze(1); t[:1, :1].squeeze((0, 1, 2)); s.squeeze(0); v.expand(2, -1); e.t()
s.expand(2, 3); t[1]; t[:, -1]; t[:, 1:]; t[..., ::2]; t[..., -4:99:3]; t[:, 2:1]; t.flip(0, -1)
t.repeat(2, 1, 2, 1); x.diagonal(1); t.diagonal(-1, 2, 1); x.tril(-1); t.triu(1); t.split([1, 4], 2)
t.chunk(2, 1); t.unbind(0); torch.cat([x, e, y]); torch.cat([x, m], -1); torch.cat([x, v[:0]], 1)
torch.stack([x, y], 1); t.roll((1, -2), (0, 2)); x.unfold(1, 3, 2); x.clone(); x.detach()
x.as_strided((2, 2), (1, 2), 1); x[1:].as_strided((2, 3), (3, 1)); x.t().as_strided((4,), (3,))
(x.t() * 2).as_strided((4, 2), (3, 1)); torch.as_strided_scatter(x, v, (5,), (2,), 1)
x.select_scatter(v, 0, -1); t.slice_scatter(t[..., :2], 2, 1, 5, 2); x.diagonal_scatter(v[:3], 1)
F.pad(x, (1, 2), value=3); F.pad(t, (-1, 2, 1, -1)); x.clone().copy_(v); x.clone().fill_(2)
x.clone().resize_(2, 4); torch.full((2, 3), 2, dtype=x.dtype); torch.full_like(x, 3); x.new_ones(2)
torch.zeros_like(e); torch.empty(2, 0); torch.empty_strided((2, 3), (1, 2)).zero_(); torch.eye(3)
torch.scalar_tensor(2.5); torch.arange(5); torch.arange(7, 1, -2); torch.arange(0, 1, 0.3)
torch.arange(2, 5, dtype=torch.float16); torch.linspace(0, 1, 5); torch.tensor([1, 2]) + 1
F.pixel_shuffle(image, 2); x.repeat_interleave(2, 1); odd.view(torch.int32); torch.diag(v)
"""
INDEXING = """
x[i]; x[:, i]; t[:, i, u[:, :1]]; t[i[0] % 2, :, i[1]]; x[-i]; x.index_select(1, i[0])
s.index_select(0, i[0, 1]); x.gather(0, i); x.gather(-1, i); s.gather(0, i[0, 1]); F.embedding(i, x)
x.index_put((u[0],), v); x.index_put((i[0], i[1]), s, accumulate=True); x.index_put((m,), s)
x.index_put((m[:, 0],), v); aten.index_put(t, [None, m], s); x.index_put((m,), s, accumulate=True)
x.masked_scatter(m, t); t.masked_scatter(m, image); x.scatter(1, u, y); x.scatter(1, u, 2)
x.scatter_add(0, i, y); x.scatter_reduce(0, i, y, "sum"); x.scatter_reduce(0, i, y, "prod")
x.scatter_reduce(0, i, y, "mean"); x.scatter_reduce(0, i, y, "mean", include_self=False)
x.scatter_reduce(1, i, y, "amax", include_self=False); x.scatter_reduce(1, i, y, "amin")
x.index_add(0, u[0], y); x.index_copy(0, u[0], y); x.index_fill(1, u[0], 2); F.one_hot(i, 3)
torch.bucketize(x, v.sort()[0]); torch.tensor([0, 3, 0]).nonzero(); x[torch.arange(3) > 0]
x.masked_select(m[0]); x.repeat_interleave(u[0], 0); x.repeat_interleave(u[0], 0, output_size=3)
"""
REDUCTIONS = """
t.sum(); t.sum((0, -1), keepdim=True); t.sum(1, dtype=torch.float64); e.sum(0); s.sum(0); t.sum(())
x.prod(); x.prod(1, keepdim=True); t.amax(); t.amax((0, 2)); t.amin(1, keepdim=True); t.max(); t.min()
t.max(1); t.min(-1, keepdim=True); s.max(0); t.argmax(); t.argmax(1, keepdim=True); t.argmin(-1)
t.argmin(keepdim=True); t.any(); t.any(1); t.any((0, 1), keepdim=True); aten.any.dims(t, []); t.all()
e.any(0); t.all(2); t.cumsum(1); t.cumsum(0, dtype=torch.float64); s.cumsum(0); x.cumprod(1)
t.sort(stable=True); t.sort(stable=True, dim=1, descending=True); t.sort(0)[0]; s.sort()
t.topk(2)[0]; t.topk(2, 1, largest=False)[0]; t.topk(0); t.count_nonzero(1); t.cummax(2); t.cummin(0)
"""
STATISTICS = """
t.mean(); t.mean((0, 2), keepdim=True); e.mean(0); t.var(); t.var(1, unbiased=False); t.std(2)
t.var((0, 1), correction=2, keepdim=True); torch.var_mean(t, 1); aten.var.dim(t, [1]); t.logsumexp(1)
t.norm(); t.norm(1, 1); t.norm(inf, 2); t.norm(3, (0, 1)); t.norm(0, 1); F.normalize(x)
t.softmax(1); t.log_softmax(-1); s.softmax(0); t.softmax(0, dtype=torch.float32)
F.layer_norm(t, (5,), v, v); F.layer_norm(t, (3, 5), eps=0.1); F.rms_norm(t, (5,), v, 1e-3)
F.rms_norm(t, (3, 5)); F.group_norm(image, 2, c, c); F.instance_norm(line)
F.batch_norm(image, c, c.abs() + 1, c, c); F.batch_norm(line, None, None, c, training=True)
F.cross_entropy(x, u[0]); F.mse_loss(x, y); F.cosine_similarity(x, y); F.dropout(x, 0.5, False)
aten.native_dropout(x, 0.5, False); t.float().histc(4, -1, 1); t.float().histc(3)
"""
PRODUCTS = """
x @ y.t(); t @ v; v @ v; t @ t.mT; t.bmm(t.mT); x.mm(y.t()); x.mv(v); e.t() @ e; F.linear(t, x, v[:3])
F.linear(v, x); torch.addmm(s, x, y.t(), beta=2, alpha=3); torch.baddbmm(s, t, t.mT, beta=0)
torch.einsum("bij,kj->bik", t, x); torch.outer(v, v); torch.addmv(v[:3], x, v)
"""
ATTENTION = """
F.scaled_dot_product_attention(image, image, image); F.scaled_dot_product_attention(t, t, t, scale=2)
F.scaled_dot_product_attention(image[:, :, :3], image, image, is_causal=True)
F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True)
F.scaled_dot_product_attention(t, t, t, m[:, :3] & m[:, :1]); F.scaled_dot_product_attention(t, t, t, x[:, :3])
"""
WINDOWS = """
F.conv2d(image, w, groups=2); F.conv2d(image, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), 2)
F.conv2d(image[0], w, padding="same", groups=2); F.conv1d(line, w[..., 0], stride=2, groups=2)
F.conv3d(volume, w[..., None], padding=1); F.conv_transpose2d(image, w[:4], c, 2, 1, 1, 2)
F.conv_transpose1d(line, w[:4, :, 0], stride=3, dilation=2); F.max_pool1d(line, 3, 2, 1)
F.max_pool2d(image, 2); F.max_pool2d(image, (3, 2), 2, 1, ceil_mode=True, return_indices=True)
F.max_pool2d(image[0], 2, 1, dilation=2, return_indices=True); F.avg_pool1d(line, 4, 2, 1, True, False)
F.max_pool3d(volume, 2, padding=1, return_indices=True); F.avg_pool2d(image, 3, 2, 1, True)
F.avg_pool2d(image[0], 2, divisor_override=3); F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
F.adaptive_avg_pool1d(line, 4); F.adaptive_avg_pool2d(image, (3, 2)); F.adaptive_avg_pool2d(image, 1)
F.adaptive_avg_pool2d(image[0], (9, 4)); F.adaptive_max_pool2d(image, (3, 4), return_indices=True)
F.pad(line, (2, 3), "reflect"); F.pad(image, (1, 2, 3, -1), "reflect"); F.pad(line, (2, 1), "circular")
F.pad(volume, (1, 1, 2, 0, 0, 3), "reflect"); F.pad(image, (3, -2, 0, 9), "replicate")
F.pad(line, (1, 2), "replicate"); F.pad(volume, (1, 1, 2, 0, 0, 3), "replicate")
F.unfold(image, (2, 3), 1, 1, 2); F.fold(line, (4, 4), 2); F.fold(line[0], (3, 3), 2, 2, 1)
"""
# PyTorch has no 16-bit kernels for some of these, and rounds inside others.
WIDE = """
F.avg_pool3d(volume, 2, 1, 1); F.adaptive_avg_pool3d(volume, (2, 3, 4)); torch.cdist(t, t + 1)
torch.cdist(x, y, 1); torch.cdist(x, y, inf); torch.pdist(x); torch.pdist(x, 0.5)
F.interpolate(image, scale_factor=2); F.interpolate(image, (5, 11)); F.interpolate(line, 4)
F.interpolate(image, scale_factor=(1.1, 0.7)); F.interpolate(volume, scale_factor=1.5)
F.interpolate(image, scale_factor=(1.05, 2.1)); F.interpolate(line, scale_factor=1.05)
F.interpolate(image, (5, 11), mode="nearest-exact"); F.interpolate(line, 20, mode="linear")
F.interpolate(image, (5, 11), mode="bilinear"); F.interpolate(image, scale_factor=1.7, mode="bilinear")
F.interpolate(image, (1, 9), mode="bilinear", align_corners=True)
F.interpolate(image, (9, 4), mode="bicubic"); F.interpolate(volume, (3, 5, 7), mode="trilinear")
F.interpolate(image, (9, 4), mode="bicubic", align_corners=True); F.interpolate(image, 3, mode="area")
F.interpolate(image, (3, 9), mode="bilinear", antialias=True)
F.interpolate(image, (3, 4), mode="bicubic", antialias=True)
F.grid_sample(image, image[..., :2], align_corners=False)
F.grid_sample(image, image[..., :2], "nearest", "border", True)
F.grid_sample(image, image[..., :2], "bicubic", "reflection", False)
F.embedding_bag(i, x); F.embedding_bag(i.ravel(), x, torch.tensor([0, 3, 3]), mode="max")
F.embedding_bag(i, x, mode="sum", per_sample_weights=x[:2, :4]); F.embedding_bag(i, x, padding_idx=2)
F.embedding_bag(i.ravel(), x, torch.tensor([0, 3, 8]), include_last_offset=True)
aten.native_layer_norm(t, [5], v, None, 1e-5); aten.native_group_norm(line, None, c, 2, 4, 9, 2, 1e-5)
aten._native_batch_norm_legit(line, c, c, c.clone(), c.abs(), True, 0.1, 1e-5)
aten._native_batch_norm_legit(line, None, None, True, 0.1, 1e-5)
aten.gelu_backward(x, y); aten.gelu_backward(x, y, approximate="tanh")
aten.embedding_dense_backward(image[:, :, 0], i, 4, 1, True)
aten.native_layer_norm_backward(t, t * t, [5], t[..., :1].clone(), t[..., 1:2].clone(), v, v, [True] * 3)
aten.native_group_norm_backward(line, line * line, x[:2, :2].clone(), y[:2, :2].clone(), c, 2, 4, 9, 2, [True] * 3)
aten.convolution_backward(F.conv2d(image, w, None, 2, 1, 1, 2), image, w, [6], [2, 2], [1, 1], [1, 1], False, [0, 0], 2, [True] * 3)
aten.convolution_backward(F.conv_transpose2d(image, w[:4], None, 2), image, w[:4], [2], [2, 2], [0, 0], [1, 1], True, [0, 0], 1, [True] * 3)
aten.avg_pool2d_backward(image[..., :4, :4], image, [3, 3], [2, 2], [1, 1], True, False, None)
aten._adaptive_avg_pool2d_backward(image[..., :3, :4], image)
aten.max_pool2d_with_indices_backward(image[..., 1:, 1:], image, [2, 2], [1, 1], [0, 0], [1, 1], False, F.max_pool2d(image, 2, 1, return_indices=True)[1])
x * x.sum().item(); x + x.t().stride(1) + x[1].storage_offset() + x.numel()
torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a * 2, (x,))
torch.while_loop(lambda n, a: n < 3, lambda n, a: (n + 1, a * 2), (i[0, 1].clone(), x))
"""
BEYOND_CORE = """
x.erfc(); (0.9 / p).erfinv(); x.lgamma(); x.digamma(); x.i0(); x.round(decimals=1); x.nextafter(y)
x.median(); x.median(1); odd.median(); odd.nanmedian(0); x.kthvalue(2, 0, True); x.logcumsumexp(1)
torch.isin(i, u[0, :2]); torch.searchsorted(x.sort()[0], y, right=True); i.unique(return_counts=True)
i[0].bincount(minlength=2); x.take(-i); x.put(u[0], v[:3], True); x.index_reduce(0, u[0], y, "amax")
F.bilinear(x, y, t.mT @ t); torch.addbmm(s, t, t.mT); F.rrelu(x); x.gather(1, i[0, :0]); e.histc(2)
x[:, :3].inverse(); x[:, :3].det(); x[:, :3].slogdet(); torch.linalg.solve(x[:, :3], v[:3])
i.unique_consecutive(return_inverse=True, return_counts=True); (i > 0).unique_consecutive(dim=1)
torch.linalg.cholesky(x @ x.T); F.interpolate(image, scale_factor=1.05, mode="bilinear")
"""

COMPLEX = """
torch.view_as_real(torch.view_as_complex(w) * torch.polar(w[..., 0], w[..., 1]).conj())
(1j * x).exp().angle(); odd.angle(); (torch.complex(x, y) / torch.complex(p, v)).conj().imag
torch.complex(x, y) @ torch.complex(y, x).mH; torch.complex(p, y).log().sum(0); (x + 2j).abs()
torch.fft.irfft(torch.fft.rfft(x, 8) * torch.fft.rfft(v, 8), 7); torch.fft.ifft(x, 8, norm="ortho")
torch.stft(line[0], 8, 2, window=torch.hann_window(8), return_complex=True)
"""
# The signs of singular vectors and eigenvectors are free, so these cases do not depend on them.
FACTORISATIONS = """
torch.linalg.qr(x.T); torch.linalg.svdvals(x); torch.linalg.svd(x, False).Vh.abs()
torch.linalg.eigh(x[:, :3], "U").eigenvectors.abs(); torch.linalg.eigvalsh(x[:, :3])
torch.linalg.solve_triangular(p[:, :3], y.T, upper=True, left=False)
"""

FAMILIES = {
    "arithmetic": (ARITHMETIC, "float32 float16 int32 uint8"),
    "functions": (FUNCTIONS, "float32 bfloat16 float64"),
    "bits": (BITS, "bool int64"),
    "shapes": (SHAPES, "float32 int8"),
    "indexing": (INDEXING, "float32 int64"),
    "reductions": (REDUCTIONS, "float32 int16"),
    "statistics": (STATISTICS, "float32 float16"),
    "products": (PRODUCTS, "float32 bfloat16 int64"),
    "attention": (ATTENTION, "float32 float16"),
    "windows": (WINDOWS, "float32 float16"),
    "wide": (WIDE, "float32"),
    "beyond core": (BEYOND_CORE, "float32"),
    "complex": (COMPLEX, "float32"),
    "factorisations": (FACTORISATIONS, "float64"),
}


def expressions(family):
    lines = FAMILIES[family][0].strip().splitlines()
    return [text.strip() for line in lines for text in line.split(";")]
