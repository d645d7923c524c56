// The work around a norm: skip sums, a second dy, padding, statistics by frame or by pixel, and RMS norm.
#pragma once

#include "detail/norm/host/shape/tags.hpp"

NORMSHIFT_BEGIN_NAMESPACE

/// In place of a layout tag in any norm call. It also compiles the kernels behind the fields of the argument
/// structs that ask for it. And it compiles faster kernels for two kinds of call that run without it too: batch norm
/// with a residual and the ReLU mask, and a large channels-last group norm with ReLU or no activation.
template <class Layout = any_layout>
using with_fusions = detail::with_fusions<Layout>;

NORMSHIFT_END_NAMESPACE
