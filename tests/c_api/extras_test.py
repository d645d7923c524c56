"""Each extra of the C interface, on values small enough to work out by hand: extras_test.py LIBRARY [CLASS]"""

import ctypes
import struct
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/c_api"))

import normshift_ctypes as c
from call_from_python import F32, SKIPPED, Gpu

PATH = sys.argv.pop(1)
LIBRARY = c.Library(PATH)
RELU, LEAKY_RELU = c.ACTIVATIONS.index("relu"), c.ACTIVATIONS.index("leaky_relu")


def tensor(address, sizes=(1, 2, 2)):
    return c.describe(address, sizes, (sizes[1] * sizes[2], sizes[2], 1))


class Anywhere(unittest.TestCase):
    def refusal(self, extras, call="group_norm_forward"):
        args = c.Norm(dtype=F32, groups=1, x=tensor(256), dy=tensor(512), mean=1024, rstd=2048)
        with self.assertRaises(RuntimeError) as raised:
            LIBRARY.call(call, args, extras)
        return str(raised.exception)

    def test_fields_reach_the_library(self):
        self.assertIn("bias.row_stride (-1)", self.refusal(c.NormExtras(bias=c.Matrix(4096, -1))))
        self.assertIn("options.plan_variant (-3)", self.refusal(c.NormExtras(plan_variant=-3)))
        self.assertIn("allow_grid_barrier", self.refusal(c.NormExtras(schedule=4, forbid_grid_barrier=1)))
        self.assertIn("gradient_scale", self.refusal(c.NormExtras(gradient_scale=float("nan")), "batch_norm_backward"))

    def test_fusions_reach_the_library(self):
        self.assertIn("x must be upsampled by powers", self.refusal(c.NormExtras(x_upsampling=(3, 0, 0))))
        self.assertIn("converted_dy must be", self.refusal(c.NormExtras(dy_format=4), "group_norm_backward"))
        self.assertIn("sample_axes (2)", self.refusal(c.NormExtras(sample_axes=2)))
        self.assertIn("sample_axes", self.refusal(c.NormExtras(sample_axes=2), "group_norm_merge"))
        self.assertIn("padding of spatial axis 0 (-1)", self.refusal(c.NormExtras(pad_after=(-1, 0, 0))))
        self.assertIn("padding.mode (5)", self.refusal(c.NormExtras(pad_before=(1, 0, 0), padding_mode=5)))
        self.assertIn("dx is null", self.refusal(c.NormExtras(dsum=tensor(4096)), "group_norm_backward"))

    def test_chains_reach_the_library(self):
        self.assertIn("cached frames (2)", self.refusal(c.NormExtras(cache=tensor(4096))))
        self.assertIn("y is null", self.refusal(c.NormExtras(next_cache=tensor(4096))))
        self.assertIn("x2.sizes[2] (3)", self.refusal(c.NormExtras(x2=tensor(4096, (1, 2, 3)))))
        self.assertIn("takes no x2", self.refusal(c.NormExtras(x2=tensor(4096)), "batch_norm_forward"))
        self.assertIn("dx is null", self.refusal(c.NormExtras(dx2=tensor(4096)), "group_norm_backward"))
        for name in ("scale_map", "shift_map"):
            self.assertIn(f"{name} is null", self.refusal(c.NormExtras(**{name: tensor(0)})))
            self.assertIn(name, self.refusal(c.NormExtras(**{f"d{name}": tensor(4096)}), "batch_norm_backward"))
        self.assertIn("need a y_format", self.refusal(c.NormExtras(amax=4096)))

    def test_the_workspace_counts_sample_axes(self):
        args = c.Norm(dtype=F32, groups=8, x=tensor(0, (1, 64, 100000)))
        self.assertGreater(LIBRARY.workspace_bytes(args, c.NormExtras(sample_axes=1)), LIBRARY.workspace_bytes(args))

    def test_a_shorter_struct_leaves_the_rest_at_its_default(self):
        extras = c.NormExtras(plan_variant=-3)
        extras.size = c.NormExtras.schedule.offset
        self.assertIn("workspace.bytes", self.refusal(extras))
        extras.size = 0
        self.assertIn("extras.size", self.refusal(extras))

    def test_a_longer_struct_may_not_use_what_it_adds(self):
        class Later(c.NormExtras):
            _fields_ = (("added", ctypes.c_int64),)

        self.assertIn("workspace.bytes", self.refusal(Later()))
        self.assertIn("does not know", self.refusal(Later(added=1)))

    def test_both_defaults_are_those_of_cpp(self):
        default_norm = ctypes.CDLL(PATH).normshift_default_norm
        default_norm.restype = c.Norm
        self.assertEqual(bytes(default_norm()), bytes(c.Norm()))
        self.assertEqual((c.Norm().epsilon, c.Norm().momentum), (1e-5, 0.1))
        self.assertRaisesRegex(TypeError, "eps", c.Norm, eps=1e-6)

    def test_a_zero_is_refused_where_it_is_read_unless_it_is_meant(self):
        def refusal(call, **fields):
            args = c.Norm.from_buffer(bytearray(ctypes.sizeof(c.Norm)))
            for name, value in {"dtype": F32, **fields}.items():
                setattr(args, name, value)
            with self.assertRaises(RuntimeError) as raised:
                LIBRARY.call(call, args)
            return str(raised.exception)

        for call in ("group_norm_forward", "group_norm_merge", "batch_norm_forward", "batch_norm_merge"):
            self.assertIn("epsilon is 0", refusal(call))
            self.assertIn("momentum is 0", refusal(call, epsilon=0, running_mean=256))
            self.assertNotIn("is 0:", refusal(call, epsilon=0))
            self.assertNotIn("is 0:", refusal(call, epsilon=0, momentum=0, running_mean=256))
        self.assertIn("epsilon is 0", refusal("batch_norm_inference"))
        self.assertNotIn("is 0:", refusal("batch_norm_inference", epsilon=1e-3, running_mean=256))
        self.assertNotIn("is 0:", refusal("batch_norm_backward"))

    def test_backward_is_made_from_forward(self):
        def made(call, extras=None, **fields):
            args = c.Norm(**{"x": tensor(256), "y": tensor(512), **fields})
            LIBRARY.make_backward(call, args, extras)
            return args.x.data, args.frozen_statistics

        self.assertEqual(made("batch_norm_forward", running_mean=64), (256, 0))
        self.assertEqual(made("batch_norm_inference"), (256, 1))
        self.assertEqual(made("group_norm_forward", running_mean=64), (256, 1))
        self.assertEqual(made("group_norm_forward", y=tensor(256)), (None, 0))
        self.assertEqual(made("group_norm_forward", c.NormExtras(skip=tensor(768))), (None, 0))
        extras = c.NormExtras(sum=tensor(1024), bias=c.Matrix(2048, 0))
        self.assertEqual((made("group_norm_forward", extras), extras.bias.data), ((1024, 0), None))
        self.assertRaisesRegex(RuntimeError, "writes y", made, "group_norm_merge")

    def test_the_mask_has_whole_words(self):
        self.assertEqual(LIBRARY.relu_mask_bytes(c.Norm(dtype=F32, x=tensor(0, (1, 2, 10)))), 8)


class OnGpu(unittest.TestCase):
    """x has a mean of 2 and a deviation of 2, so that it normalises to -1, 1, 1, -1."""

    def setUp(self):
        self.new = lambda *values: GPU.upload(values or [0] * 12)
        self.args = c.Norm(dtype=F32, groups=1, mean=self.new(), rstd=self.new(), dbeta=self.new(10, 10), momentum=0.5)
        self.args.epsilon = 0
        self.args.x, self.args.dy = tensor(self.new(0, 4, 4, 0)), tensor(self.new(2, 0, 0, 0))
        self.args.y, self.args.dx = tensor(self.new()), tensor(self.new())
        self.args.workspace_bytes = LIBRARY.workspace_bytes(self.args, c.NormExtras(sample_axes=1))
        self.args.workspace = GPU.upload([0] * self.args.workspace_bytes)

    def call(self, *names, **extras):
        for name in names:
            LIBRARY.call(name, self.args, c.NormExtras(**extras))

    def expect(self, address, *wanted):
        for got, value in zip(GPU.download(address, len(wanted)), wanted, strict=True):
            self.assertAlmostEqual(got, value, places=5)

    def test_bias_and_modulation(self):
        self.args.x = tensor(self.new(-1, 3, 4, 0))
        given = {"bias": self.new(1, 0), "scale": self.new(1, 1), "shift": self.new(0, 5)}
        given |= {name: self.new() for name in ("dbias", "dscale", "dshift")}
        self.call("group_norm_forward", "group_norm_backward", **{k: c.Matrix(v, 2) for k, v in given.items()})
        self.expect(self.args.y.data, -2, 2, 7, 3)
        self.expect(given["dbias"], 1, -1)
        self.expect(given["dscale"], -2, 0)
        self.expect(given["dshift"], 2, 0)

    def test_a_skip_and_two_gradients(self):
        self.args.x, total = tensor(self.new(-2, 1, 3, 0)), tensor(self.new())
        self.call("group_norm_forward", skip=tensor(self.new(1, 2, 1, 0)), bias=c.Matrix(self.new(1, 0), 0), sum=total)
        self.expect(total.data, 0, 4, 4, 0)
        self.expect(self.args.y.data, -1, 1, 1, -1)
        self.args.x = total
        self.call("group_norm_backward", dy2=tensor(self.new(2, 0, 0, 0)), dsum=tensor(self.new(1, 2, 3, 4)))
        self.expect(self.args.dx.data, 2, 2, 3, 3)

    def test_padding(self):
        self.args.y = tensor(self.new(), (1, 2, 5))
        widths = {"pad_before": (2, 0, 0), "pad_after": (1, 0, 0)}
        self.call("group_norm_forward", padding_mode=c.PADDING_MODES.index("replicate"), **widths)
        self.expect(self.args.y.data, -1, -1, -1, 1, 1, 1, 1, 1, -1, -1)

    def test_rms_norm_by_pixel(self):
        self.args.x, self.args.epsilon = tensor(self.new(1, 0.1, 7, 0.7)), 2**0.5
        self.call("group_norm_forward", sample_axes=1, keep_mean=1, least_length=1)
        self.expect(self.args.y.data, 0.2, 0.1, 1.4, 0.7)

    def test_the_mask_stands_in_for_the_residual(self):
        self.args.activation, self.args.residual = RELU, tensor(self.new(3, -3, 0, 0))
        mask = self.new()
        self.call("group_norm_forward", relu_mask=mask)
        self.expect(self.args.y.data, 2, 0, 1, 0)
        self.args.residual, self.args.dresidual, self.args.dy = (
            c.Tensor(),
            tensor(self.new()),
            tensor(self.new(1, 2, 3, 4)),
        )
        self.call("group_norm_backward", relu_mask=mask)
        self.expect(self.args.dresidual.data, 1, 0, 3, 0)

    def test_a_residual_after_a_slope(self):
        self.args.activation, self.args.residual = LEAKY_RELU, tensor(self.new(1, 1, 1, 1))
        self.call("group_norm_forward", residual_after_activation=1, negative_slope=0.25)
        self.expect(self.args.y.data, 0.75, 2, 2, 0.75)

    def test_a_join_with_maps_and_caches(self):
        self.args.x, x2 = tensor(self.new(0, 4), (1, 1, 2)), tensor(self.new(4, 0), (1, 1, 2))
        self.args.y, next_cache = tensor(self.new(*[0] * 6), (1, 2, 3)), tensor(self.new(), (1, 2, 1))
        maps = {"scale_map": tensor(self.new(1, 2, 3, 4)), "shift_map": tensor(self.new(10, 10, 10, 10))}
        caches = {"cache": tensor(self.new(-5, -6), (1, 2, 1)), "next_cache": next_cache, "pad_before": (1, 0, 0)}
        self.call("group_norm_forward", x2=x2, scale_map_plus_one=1, **maps, **caches)
        self.expect(self.args.y.data, -5, 8, 13, -6, 14, 5)
        self.expect(next_cache.data, 13, 5)

    def test_fp8(self):
        amax, y_format = self.new(0), c.Y_FORMATS.index("e4m3")
        self.call("group_norm_forward", y_format=y_format, y_scale=4, y_device_scale=self.new(0.5), amax=amax)
        self.expect(self.args.y.data, *struct.unpack("f", bytes((0xC0, 0x40, 0x40, 0xC0))))
        self.expect(amax, 1)

    def test_an_upsampled_x_with_no_norm_and_its_plane_mean(self):
        self.args.x, mean = c.describe(self.new(3, 5), (1, 2, 1), (2, 1, 1)), self.new()
        self.args.groups = 0
        self.call("group_norm_forward", no_norm=1, x_upsampling=(2, 0, 0), plane_mean=c.Matrix(mean, 2))
        self.expect(self.args.y.data, 3, 3, 5, 5)
        self.expect(mean, 3, 5)

    def test_a_shift_with_a_norm(self):
        x, y = tensor(self.new(1, 4, 3, 5)), tensor(self.new())
        extras = c.ShiftExtras(mean=self.new(1, 2), variance=self.new(3, 0), epsilon=1)
        LIBRARY.call(
            "shift_forward",
            c.Shift(dtype=F32, pattern=c.PATTERNS.index("temporal"), size=2, source=x, target=y),
            extras,
        )
        self.expect(y.data, 1.5, 0, 0, 1)

    def test_kinds_of_variance(self):
        self.call("group_norm_forward", unbiased_variance=1)
        self.expect(self.args.rstd, 3**0.5 / 4)
        for population, wanted in ((0, 4), (1, 2)):
            self.args.running_mean, self.args.running_var = self.new(), self.new()
            self.call("batch_norm_forward", population_running_variance=population)
            self.expect(self.args.running_var, wanted, wanted)

    def test_accumulated_gradients(self):
        self.call("group_norm_forward", "group_norm_backward", accumulate=1, gradient_scale=-2)
        self.expect(self.args.dbeta, 6, 10)

    def test_moving_statistics(self):
        self.args.running_mean, self.args.running_var = self.new(0), self.new(4)
        self.call("group_norm_forward", frozen_forward=1)
        self.expect(self.args.y.data, 0, 2, 2, 0)
        self.call("group_norm_forward")
        self.expect(self.args.y.data, -0.5, 1.5, 1.5, -0.5)

    def test_group_norm_in_phases(self):
        self.args.moments, self.args.sums, self.args.parts, merged = self.new(), self.new(), 2, self.new()
        self.call(*(f"group_norm_{phase}" for phase in c.PHASES[2:]), merged=merged, sum_parts=2)
        self.expect(merged, 4, 2, 16)
        self.expect(self.args.y.data, -1, 1, 1, -1)
        self.expect(self.args.dx.data, 0.5, 0, 0, -0.5)

    def test_options_and_the_report(self):
        report, schedule = c.Report(), c.SCHEDULES.index("two_kernels")
        self.call("group_norm_forward", schedule=schedule, report=ctypes.pointer(report))
        self.assertEqual(report.schedule, schedule)
        self.assertTrue(report.text and report.variants > 0 and report.workspace_bytes > 0)
        self.expect(self.args.y.data, -1, 1, 1, -1)

    def test_variance_from_rstd(self):
        self.args.rstd, self.args.running_var = self.new(0.5, 2), self.new()
        self.call("variance_from_rstd")
        self.expect(self.args.running_var, 4, 0.25)

    def test_a_table_with_an_activation(self):
        x, y = tensor(self.new(1, -4, 3, 5)), tensor(self.new())
        offsets = self.new(*struct.unpack("2f", struct.pack("2i", 1, 0)))
        extras = c.ShiftExtras(offsets=offsets, x=x, activation=LEAKY_RELU, negative_slope=0.5)
        args = c.Shift(dtype=F32, pattern=c.PATTERNS.index("offset_table"), source=x, target=y)
        LIBRARY.call("shift_forward", args, extras)
        self.expect(y.data, -2, 0, 3, 5)
        args.source = tensor(self.new(8, 8, 8, 8))
        LIBRARY.call("shift_backward", args, extras)
        self.expect(y.data, 0, 4, 8, 8)


if __name__ == "__main__":
    if sys.argv[1:] != ["Anywhere"]:
        try:
            GPU = Gpu()
        except OSError:
            sys.exit(SKIPPED)
    unittest.main()
