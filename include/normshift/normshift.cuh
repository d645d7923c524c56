// Every call of the library. The device functions of moments.cuh are left out, since they bring in CUB.
#pragma once

#include "batch_norm.cuh"
#include "fusions.cuh"
#include "group_norm.cuh"
#include "shift.cuh"
#include "stages.cuh"
