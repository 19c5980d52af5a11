#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| alse_fuzz::http1(bytes));
