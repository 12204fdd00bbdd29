//! Runs libFuzzer on the target that `FUZZ_TARGET` names, once its seeds are in the folder `FUZZ_CORPUS`. With no target, it
//! lists them all.
#![no_main]

use std::{env, fs, path::PathBuf, process, sync::LazyLock};

use counterfoil_fuzz::{TARGETS, Target, mutate_json};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_seeds(target: &Target) {
    let Some(folder) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    fs::create_dir_all(&folder).expect("the corpus can be made");
    for (number, seed) in (target.seeds)().into_iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

fn mutate_bytes(bytes: &[u8]) -> Vec<u8> {
    let (mut room, limit) = ([bytes, &[0; 64]].concat(), bytes.len() + 64);
    let size = fuzzer_mutate(&mut room, bytes.len(), limit);
    room.truncate(size);
    room
}

fuzz_target!(init: write_seeds(&TARGET), |input: &[u8]| (TARGET.check)(input));

fuzz_mutator!(|input: &mut [u8], size: usize, limit: usize, seed: u32| {
    match mutate_json(&input[..size], seed.into(), mutate_bytes).filter(|changed| changed.len() <= limit) {
        Some(changed) => {
            input[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(input, size, limit),
    }
});
