#![no_main]

libfuzzer_sys::fuzz_target!(|recipe: &str| berth_fuzz::entries(recipe));
