//! The TOML file.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tunefork_core::resources::{Amount, Bytes};
use tunefork_core::schedule::{Explore, Mutation, PbtSpec, SchedulerSpec};

use super::*;
use crate::space;

const FULL: &str = r#"name = "digits"
command = ["python", "train.py", "--lr", "{lr}", "--epochs", 3]
metric = "loss"
mode = "min"
samples = 20

[space]
lr = { loguniform = [1e-4, 0.1] }
depth = { randint = [1, 5] }
kind = { choice = ["a", { width = { qrandint = [8, 64, 8] } }] }
layers = [64, 64]

[search]
kind = "tpe"
seed = 3
points = [{ lr = 0.01 }]

[scheduler]
kind = "asha"
max_t = 30

[resources]
memory = "1.5 GiB"
custom = { licence = 0.5 }

[stop]
val.accuracy = 0.99

[limits]
time_budget = "1h 30m"
max_failures = -1
"#;

fn read(text: impl AsRef<[u8]>) -> Result<Experiment, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("train.py"), "").unwrap();
    fs::write(folder.path().join("search.toml"), text).unwrap();
    let prefix = format!("{}/", folder.path().display());
    Experiment::from_file(folder.path().join("search.toml"))
        .map_err(|error| error.to_string().replace(&prefix, ""))
}

#[test]
fn every_table_reaches_the_experiment() {
    let Experiment { spec, command, scheduler, seed, files, .. } = read(FULL).unwrap();
    assert_eq!(command, ["python", "train.py", "--lr", "{lr}", "--epochs", "3"]);
    assert_eq!(files.iter().map(|(_, path)| path).collect::<Vec<_>>(), ["train.py"]);
    let Space::Map(keys) = &spec.space else { panic!() };
    assert_eq!(keys.keys().collect::<Vec<_>>(), ["lr", "depth", "kind", "layers"]);
    assert_eq!((&keys["lr"], &keys["depth"]), (&space::loguniform(1e-4, 0.1), &space::randint(1, 5)));
    let width = Space::Map([("width".into(), Space::Int { low: 8, high: 64, log: false, step: 8 })].into());
    assert_eq!(keys["kind"], Space::Choice(vec![space::constant("a"), width]));
    assert_eq!((spec.search.algorithm, seed), (Algorithm::Tpe { startup: None }, Some(3)));
    assert_eq!(spec.search.points, [Value::from_iter([("lr", 0.01)])]);
    assert_eq!(scheduler, Scheduler::Asha(Asha { max_t: 30.0, ..Asha::default() }));
    let custom = [("licence".into(), Amount(5000))].into();
    assert_eq!(spec.request, [Bundle { memory: Bytes::mib(1536), custom, ..Bundle::cpus(1) }]);
    assert_eq!(spec.stop, [("val/accuracy".into(), 0.99)].into());
    assert_eq!((spec.limits.time_budget_s, spec.limits.max_failures), (Some(5400.0), None));
}

#[test]
fn a_mutation_is_a_domain_a_list_or_a_table_of_them() {
    let table = "kind = \"pbt\"\nmutations = { lr.uniform = [0, 1], net = { depth = [1, 2], drop.uniform = [0, 1] } }";
    let experiment = read(FULL.replace("kind = \"asha\"\nmax_t = 30", table)).unwrap();
    let spec = experiment.scheduler.spec(&experiment.spec.objectives).unwrap();
    let SchedulerSpec::Pbt(PbtSpec { explore: Explore::Perturb { mutations, .. }, .. }) = spec else {
        panic!()
    };
    let unit = || Mutation::Domain(space::uniform(0.0, 1.0));
    let net = [("depth".into(), Mutation::Listed(vec![1.into(), 2.into()])), ("drop".into(), unit())];
    assert_eq!((&mutations["lr"], &mutations["net"]), (&unit(), &Mutation::Nested(net.into())));
}

#[test]
fn a_file_as_people_type_it_reads_the_same() {
    let changes = [
        ("name =", "\u{feff}\n\nName ="),
        (
            r#"["python", "train.py", "--lr", "{lr}", "--epochs", 3]"#,
            r#""python train.py --lr '{lr}' --epochs 3""#,
        ),
        ("\"min\"", "\" MIN\""),
        ("\"asha\"", "\"ASHA\""),
        ("max_t", "max-t"),
        ("samples = 20", "samples = 2e1"),
        ("1.5 GiB", "1536m"),
        ("\"1h 30m\"", "\"90 Minutes\""),
        ("\"1h 30m\"", "01:30:00"),
        ("\"1h 30m\"", "\"0-01:30:00\""),
        ("\n", "\r\n"),
    ];
    let clean = read(FULL).unwrap();
    for (from, to) in changes {
        let typed = read(FULL.replace(from, to)).unwrap();
        assert_eq!(
            (&typed.spec, &typed.command, &typed.scheduler),
            (&clean.spec, &clean.command, &clean.scheduler)
        );
    }
}

#[test]
fn a_mistake_is_named_by_its_line_and_key() {
    let mistakes = [
        ("samples = 20", "sample = 20", "line 5, `sample`: unknown key"),
        ("samples = 20", "samples = 2.5", "line 5, `samples`: expected a whole number, found 2.5"),
        ("\"min\"", "\"low\"", "line 4, `mode`: expected one of \"min\", \"max\""),
        ("loguniform", "logunifrom", "line 8, `space.lr.logunifrom`: unknown domain"),
        ("[1e-4, 0.1]", "[0.1, 1e-4]", "line 8, `space.lr.loguniform`: "),
        ("[1e-4, 0.1]", "[1e-4]", "line 8, `space.lr.loguniform`: expected [lower, upper]"),
        ("[1, 5] }", "[1, 5], q = 2 }", "line 9, `space.depth`: `randint` must be alone"),
        ("[1, 5]", "[5, 5]", "line 9, `space.depth.randint`: no whole number"),
        ("max_t = 30", "hard_stop = true", "line 20, `scheduler.hard_stop`: unknown key"),
        ("max_t = 30", "max_t = -1", "line 18, `scheduler`: "),
        ("\"1.5 GiB\"", "8", "line 23, `resources.memory`: 8 B is too little"),
        ("\"1.5 GiB\"", "\"1,5 GiB\"", "line 23, `resources.memory`: the comma"),
        ("\"1.5 GiB\"", "8G", "line 23: "),
        ("\"1h 30m\"", "90", "line 30, `limits.time_budget`: expected a length of time with its unit"),
        ("samples = 20", "files = [\"absent\"]", "line 5, `files`: there is no file or folder absent"),
    ];
    for (from, to, message) in mistakes {
        let error = read(FULL.replace(from, to)).unwrap_err();
        assert!(error.starts_with(&format!("search.toml, {message}")), "{error}");
    }
    assert!(read("").unwrap_err().starts_with("search.toml: `command` is missing"));
    assert!(read("command = 'a > b'").unwrap_err().contains("no shell reads the command"));
    assert!(read(b"\xff\xfen\0").unwrap_err().contains("not UTF-8"));
}

#[test]
fn nesting_past_the_limit_is_refused() {
    for depth in [40, 100_000] {
        assert!(
            read(format!("command = 'a'\nspace.x = {}1{}", "[".repeat(depth), "]".repeat(depth))).is_err()
        );
        assert!(read(format!("command = 'a'\nspace{} = 1", ".x".repeat(depth))).is_err());
    }
}

#[test]
fn files_keep_their_relative_paths_and_never_leave_the_trials_folder() {
    let paths = ["./src/a.py", ".", "../lib/b.py", "/data/c", "a/../../d"];
    assert_eq!(paths.map(|path| shipped_as(Path::new(path))), ["src/a.py", "", "b.py", "c", "d"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_garbled_file_is_read_or_refused_by_name(at in 0..FULL.len(), cut in 0..6usize, typed in r#"[-0-9a-z\[\]{}",=.é \n]{0,3}"#) {
        let text = format!("{}{typed}{}", &FULL[..at], &FULL[FULL.len().min(at + cut)..]);
        if let Err(error) = read(text) {
            prop_assert!(error.starts_with("search.toml"), "{}", error);
        }
    }
}
