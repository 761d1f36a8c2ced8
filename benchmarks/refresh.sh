#!/usr/bin/env bash
# Measures results/h100/ again on an H100, a file a stock config, and makes the shipped table and the picture from it.
# The assorted layers are measured too, and stay out of the table.
set -euo pipefail
cd "$(dirname "$0")/.."
for config in configs/*.yaml; do
  name=$(basename "$config" .yaml)
  case $name in hard_*) continue ;; esac
  convbench sweep "$config" -o "results/h100/$name.csv"
  case $name in *_fused | *gradients | transposed | channels_first) continue ;; esac
  convbench sweep "$config" --no-dependent-launch -o "results/h100-no-dependent-launch/$name.csv"
done
convbench tune results/h100/*.csv --export convbench/library/h100.json
python benchmarks/picture.py
convbench sweep benchmarks/assorted/layers.csv -o benchmarks/assorted/h100.csv
convbench sweep benchmarks/assorted/gradient_layers.csv -o benchmarks/assorted/h100_gradients.csv
