user_groups:
  root: &tuning  # bounds every other group
    allowed_plans: [tune, track, condition_tip, measure_spectra, map_spectra, bias_series, find_area, explore]
    allowed_devices: [stm]
  primary: *tuning  # the group that clients use unless told otherwise
