#!/usr/bin/env bash
# Everything that needs a GPU: run_suite.sh FOLDER, where FOLDER holds gpu_tests and its two builds from old PTX.
# The parts run side by side, and each leaves its log in $LOGS, or in FOLDER.
set -u
programs=$1
logs=${LOGS:-$programs}
parts=()
failures=0

start() {
  local name=$1
  shift
  timeout --verbose 1h "$@" --reporter compact >"$logs/$name.log" 2>&1 &
  parts+=("$name:$!")
}

# The parts share a cache, and are in shards because each compiles one kernel at a time.
shards() {
  local name=$1 count=$2 shard
  shift 2
  for ((shard = 0; shard < count; ++shard)); do start "${name}_$shard" "$@" --shard-count "$count" --shard-index $shard; done
}

finish() {
  local part log verdict
  for part in "${parts[@]}"; do
    log=$logs/${part%:*}.log
    if wait "${part#*:}"; then
      verdict=passed
    elif grep -qE '^test cases: +[0-9]+ \| +[0-9]+ skipped$' "$log"; then
      verdict=skipped # Its exit code would be the same for four failures.
    else
      verdict=FAILED failures=$((failures + 1))
    fi
    printf '%-20s %-8s %s\n' "${part%:*}" $verdict "$(grep -hE '^(All tests|test cases)|SUMMARY' "$log" | paste -sd' ')"
  done
  parts=()
}

# These go first, or each of the four sanitizers would compile their kernels again.
shards schedules_exact 8 "$programs/gpu_tests" "[schedules]"
finish

start first_call_compiled "$programs/gpu_tests" "[capture]"
start prepared "$programs/gpu_tests" "[fresh]"
start tuning "$programs/gpu_tests" "[tuning]"
shards bits 3 "$programs/gpu_tests" "[bits]"
start random_exact env NORMSHIFT_RANDOM_CASES=96 "$programs/gpu_tests" "[random]~[chains]"
start repeats "$programs/gpu_tests" "[repeats]"
shards large 2 "$programs/gpu_tests" "[large]"
start huge "$programs/gpu_tests" "[huge]"
# Exact kernels would be too many for these.
general=(env NORMSHIFT_KERNELS=mixed "$programs/gpu_tests")
start first_call_captured "${general[@]}" "[capture]"
shards cases 3 "${general[@]}" "~[random]~[large]~[huge]~[repeats]~[held]~[bits]~[.]"
start held "${general[@]}" "[held]"
start random "${general[@]}" "[random]~[chains]"
start random_chains "$programs/gpu_tests" "[random][chains]"
for tool in memcheck racecheck initcheck synccheck; do
  start $tool compute-sanitizer --tool $tool --error-exitcode 1 "$programs/gpu_tests" "[schedules]"
done
for ptx in 75 80; do
  start compute_$ptx env NORMSHIFT_RANDOM_CASES=200 "$programs/gpu_tests_compute_$ptx" "[schedules],[capture],[random]~[chains]"
done
finish
exit $((failures > 0))
