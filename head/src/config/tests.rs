use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tunefork_core::resources::Bytes;

use super::*;

const SMALL: &str =
    "# A comment\n\n[machines.small]\nprovider = \"slurm\"\ncpus = 4\nmemory = \"8G\"\nmax = 3\n";

fn types(text: &str) -> Vec<MachineType> {
    Config::parse(text).unwrap().machine_types()
}

#[test]
fn reads_a_machine_type() {
    let text =
        format!("{SMALL}gpus = 2\ngpu_memory = '16 GiB'\nresources = {{ licence = 2 }}\ncost = 3\nmin = 1\n");
    let [small] = &types(&text)[..] else { panic!("one type expected") };
    assert_eq!((small.name.as_str(), small.cost, small.min, small.max), ("small", 3.0, 1, 3));
    assert_eq!(small.capacity.cpu, Amount::whole(4));
    assert_eq!(small.capacity.gpus.iter().map(|gpu| gpu.memory).collect::<Vec<_>>(), [Bytes::mib(16_384); 2]);
    assert_eq!(small.capacity.custom["licence"], Amount::whole(2));
}

#[test]
fn only_a_machine_with_a_hard_limit_keeps_memory_back_from_its_trials() {
    let budget =
        |provider, size| types(&SMALL.replace("slurm", provider).replace("8G", size))[0].capacity.memory;
    assert_eq!(budget("slurm", "10G"), Bytes::mib(9 << 10));
    assert_eq!(budget("slurm", "500G"), Bytes::mib(496 << 10));
    assert_eq!(budget("local", "10G"), Bytes::mib(10 << 10));
}

#[test]
fn reads_a_file_as_people_save_and_type_it() {
    let saved_on_windows = format!("\u{feff}{}\r\n", SMALL.replace('\n', "\r\n"));
    assert_eq!(types(&saved_on_windows), types(SMALL));
    assert_eq!(types(&SMALL.replace("slurm", "Slurm")), types(SMALL));
    for size in ["'8 GiB'", "'8gb'", "' 8192M '", "8589934592"] {
        assert_eq!(types(&SMALL.replace("\"8G\"", size)), types(SMALL), "{size}");
    }
    for length in ["36h", "1 day 12 hours", "36.0 H", "1-12:00:00", "36:00:00", "2160 min"] {
        assert_eq!(
            types(&format!("{SMALL}wall_time = '{length}'"))[0].wall_time_s,
            Some(129_600.0),
            "{length}"
        );
    }
}

#[test]
fn a_mistake_names_its_line_and_key() {
    let with = |line: &str| format!("{SMALL}{line}\n");
    let command = |start: &str| {
        format!("[providers.command]\nstart = {start}\nlist = ['ls']\nstop = ['rm', '{{name}}']\n")
    };
    for (text, line, key, cause) in [
        (SMALL.replace("\"8G\"", "\"8 gigs\""), 6, "machines.small.memory", "not a size"),
        (SMALL.replace("\"8G\"", "8G"), 6, "memory", "go in quotes"),
        (SMALL.replace("\"8G\"", "4096"), 6, "machines.small.memory", "give the unit"),
        (SMALL.replace("cpus", "cpu"), 5, "`cpu`", "expected one of"),
        (SMALL.replace("= 4", "= 0"), 5, "machines.small.cpus", "above 0"),
        (SMALL.replace("max = 3", ""), 3, "machines.small", "missing field `max`"),
        (SMALL.replace("slurm", "aws"), 4, "machines.small.provider", "local, command, slurm"),
        (SMALL.replace("slurm", "kubernetes"), 4, "machines.small.provider", "[providers.kubernetes]"),
        (SMALL.replace("small", "'$(reboot)'"), 3, "machines", "is no name"),
        (with("min = 4"), 8, "machines.small.min", "above `max`"),
        (with("cost = nan"), 8, "machines.small.cost", "from 0 up"),
        (with("min = -1"), 8, "machines.small.min", "a whole number from 0 up"),
        (with("cost = '2'"), 8, "machines.small.cost", "without quotes"),
        (with("wall_time = 120"), 8, "machines.small.wall_time", "1h 30m"),
        (with("wall_time = '1:30'"), 8, "machines.small.wall_time", "12:00:00"),
        (with("gpu_memory = '16G'"), 8, "machines.small.gpu_memory", "needs `gpus`"),
        (with("pod.priority = 1"), 8, "machines.small.pod", "means nothing"),
        (with("gpus = 1").replace("slurm", "local"), 7, "machines.small.max", "same GPUs"),
        (with("cost = 1") + &SMALL.replace("small", "big"), 11, "machines.big.cost", "every type"),
        (command("'up {name}'"), 2, "providers.command.start", "list of words"),
        (command("['up', '{name}']"), 2, "providers.command.start", "{worker}"),
        (command("['up', '{name}', 'x{worker}']"), 2, "providers.command.start", "{worker_line}"),
    ] {
        let message = Config::parse(&text.replace('\n', "\r\n")).unwrap_err();
        assert!(
            message.starts_with(&format!("line {line}: "))
                && message.contains(key)
                && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn the_examples_are_valid() {
    for kind in Kind::ALL {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../deploy/config/{kind}.toml"));
        assert_eq!(Config::read(&path).unwrap().providers_in_use(), [kind].into());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line(at in 0..SMALL.len(), cut in 0..4usize, noise in r#"[\[\]{}="'.é\n0-9a-z-]{0,4}"#) {
        let text = format!("{}{noise}{}", &SMALL[..at], &SMALL[(at + cut).min(SMALL.len())..]);
        if let Err(message) = Config::parse(&text) {
            prop_assert!(message.starts_with("line "), "{}", message);
        }
    }
}
