// The whole library.
#pragma once

#include "batch_norm.cuh"
#include "fusions.cuh"
#include "group_norm.cuh"
#include "shift.cuh"
