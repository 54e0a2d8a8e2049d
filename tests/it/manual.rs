//! The manual's commands and the examples in `--help`, run by a shell against a real server.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::database::feed;
use crate::support::manual::blocks;
use crate::support::{Cluster, Run, Running, majors, scratch, walrow};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The README and each page, by name.
fn pages() -> Vec<(String, String)> {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap().map(|page| page.unwrap().path());
    let read = |page: PathBuf| (page.display().to_string(), fs::read_to_string(page).unwrap());
    docs.chain([Path::new(ROOT).join("README.md")]).map(read).collect()
}

/// Each command's words, such as `slot create`, with its `--help`.
fn helps(words: &[&str]) -> Vec<(String, String)> {
    let help = walrow().args(words).arg("--help").text();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below: Vec<_> =
        names.filter(|name| *name != "help").flat_map(|name| helps(&[words, &[name]].concat())).collect();
    if below.is_empty() { vec![(words.join(" "), help)] } else { below }
}

/// The lines of code that begin with a program's name, each with its output if that is shown. A synopsis is left out.
fn examples(text: &str) -> Vec<(String, Option<String>)> {
    let (text, mut found, mut is_fenced) = (text.replace("\\\n", ""), Vec::new(), false);
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        is_fenced ^= line.trim().starts_with("```");
        let (indent, command) = (line.len() - line.trim_start().len(), line.trim().trim_start_matches("$ "));
        let is_command = ["walrow ", "psql ", "cp ", "grep "].iter().any(|program| command.starts_with(program));
        if is_command && (is_fenced || indent >= 2) && !command.contains('[') && !command.contains(" DIR") {
            let output = line.trim().starts_with("$ ").then(|| {
                let shown = std::iter::from_fn(|| lines.next_if(|line| !line.is_empty() && !line.contains("```")));
                shown.map(|line| &line[indent..]).collect::<Vec<_>>().join("\n")
            });
            found.push((command.into(), output));
        }
    }
    found
}

/// The sample's shop after its accident and a failover.
struct World {
    server: Cluster,
    _replaced: Cluster,
    archive: PathBuf,
    /// What stands for the text's made-up places, in the order of trying. Buckets and brokers have tests of their own.
    stand_ins: Vec<(&'static [&'static str], String)>,
}

impl World {
    fn new() -> Self {
        let old = Cluster::builder(*majors().last().unwrap()).start();
        let play = |script: &str| feed(&mut old.psql("app"), script).text();
        old.query("CREATE DATABASE app");
        play(concat!(include_str!("../../sample/shop.sql"), "CREATE PUBLICATION orders FOR TABLE orders"));
        play(
            "CREATE TYPE colour AS ENUM ('red'); CREATE SCHEMA sales; CREATE TABLE sales.targets (id int PRIMARY KEY)",
        );
        old.query("CREATE DATABASE copy TEMPLATE app");
        let (server, backup, start) = (old.standby(), old.base_backup(&[]), old.flushed_lsn());
        play(include_str!("../../sample/accident.sql"));
        let xid = play("SELECT xmin FROM products LIMIT 1");
        server.catch_up(&old);
        server.promote();
        server.query("CHECKPOINT");
        play("INSERT INTO products (name, price, stock) VALUES ('Lost in the failover', 1, 1)");
        old.stop();

        let archive = scratch("archive");
        for file in [server.wal(), old.wal()].iter().flat_map(|folder| folder.read_dir().unwrap()) {
            let (file, link) = file.map(|file| (file.path(), archive.join(file.file_name()))).unwrap();
            if file.is_file() && !link.exists() {
                symlink(file, link).unwrap();
            }
        }
        let show = |path: &Path| path.display().to_string();
        let segment = server.wal().join(server.query("SELECT pg_walfile_name(pg_current_wal_lsn())"));
        let stand_ins: Vec<(&[&str], String)> = vec![
            (&["\" /safe/pg_wal"], "\" copied".into()),
            (&["/safe/pg_wal", "/path/to/pg_wal", "/var/lib/postgresql/data/pg_wal"], "pg_wal".into()),
            (&["/var/lib/wal-archive", "s3://backups/app/wal_005"], "archive".into()),
            (&["verify /archive", "verify /var/lib/pgbackrest"], "verify pg_wal".into()),
            (&["/var/lib/pgbackrest"], format!("archive --backup {}", show(&backup))),
            (&["wal-g wal-fetch %f %p"], "cp archive/%f %p".into()),
            (&[" /archive"], " archive".into()),
            (&["/var/lib/postgresql/data"], show(&server.data())),
            (&["/old/data", "/var/lib/postgresql/18/main"], show(&old.data())),
            (&["/backups/sunday", "/backups/monday"], show(&backup)),
            (&["000000010000000000000007"], show(&segment)),
            (&["00000002.history"], "archive/00000002.history".into()),
            (&["host=one,two ", "host=db1,db2 ", "host=new-primary ", "host=primary ", "user=walrow "], String::new()),
            (&["reader@db.example.com", "?sslmode=verify-full&sslrootcert=system"], String::new()),
            (&["kafka://broker:9092"], "stdout".into()),
            (&["16/B374D848", "1/0", "'1 hour ago'", "'2 hours ago'", "'10 minutes ago'"], start.to_string()),
            (&["dbname=app --xid 764"], format!("dbname=app --xid {xid}")),
            (&["walrow follow "], "walrow follow --to now ".into()),
            (&["walrow serve "], "exec walrow serve --listen 127.0.0.1:0 ".into()),
            (&["~/"], "./".into()),
        ];
        Self { server, _replaced: old, archive, stand_ins }
    }

    fn shell(&self, folder: &Path, example: &str) -> Command {
        let stand_ins = self.stand_ins.iter().flat_map(|(names, value)| names.iter().map(move |name| (name, value)));
        let line = stand_ins.fold(example.to_owned(), |line, (name, value)| line.replace(name, value));
        let folder_of = |program: Command| Path::new(program.get_program()).parent().unwrap().display().to_string();
        let path = [folder_of(walrow()), folder_of(self.server.command("psql")), std::env::var("PATH").unwrap()];
        let mut shell = crate::support::process::command("bash");
        shell.args(["-o", "pipefail", "-c", &line]).current_dir(folder).env("PATH", path.join(":"));
        shell.env("PGHOST", self.server.root()).env("PGPORT", self.server.port.to_string()).env("PGUSER", "postgres");
        shell.env("PGDATA", self.server.data());
        shell
    }

    /// Runs the examples in order, in a new folder that has what they expect to find there.
    fn try_out(&self, texts: &[&str]) -> usize {
        let examples: Vec<_> = texts.iter().flat_map(|text| examples(text)).collect();
        let folder = scratch("a manual");
        // It belongs to a state in an earlier folder.
        self.server
            .query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'walrow'");
        let has_mirror = examples.iter().any(|(example, _)| example.contains("postgresql:///mirror"));
        if has_mirror {
            self.server.query("DROP DATABASE IF EXISTS mirror");
            self.server.query("CREATE DATABASE mirror");
        }
        let sample = Path::new(ROOT).join("sample");
        for (name, place) in [("pg_wal", &self.server.wal()), ("archive", &self.archive), ("sample", &sample)] {
            symlink(place, folder.join(name)).unwrap();
        }
        if examples.iter().any(|(example, _)| example.contains("--catalog app.catalog")) {
            self.shell(&folder, "walrow catalog save app.catalog -d app").bytes();
        }
        for (example, shown) in &examples {
            let mut shell = self.shell(&folder, example);
            if example.starts_with("walrow serve") {
                let mut serve = Running(shell.stderr(Stdio::piped()).spawn().unwrap());
                let mut said = BufReader::new(serve.0.stderr.take().unwrap()).lines();
                assert!(said.any(|line| line.unwrap().contains("listening on")), "{example}");
            } else if let Some(shown) = shown {
                assert_eq!(shell.text(), *shown, "{example}");
            } else {
                shell.bytes();
            }
            if example.contains("-f undo.sql") {
                let again = "SELECT sum(price) FROM products; UPDATE products SET price = 9.99";
                assert_eq!(feed(&mut self.server.psql("app"), again).text(), "170.04");
            }
        }
        if has_mirror {
            let [source, mirror] =
                ["app", "mirror"].map(|it| feed(&mut self.server.psql(it), "TABLE products ORDER BY 1").text());
            assert!(!source.is_empty() && mirror == source);
        }
        examples.len()
    }

    /// SQL and configuration files. The SQL of lost-slot.md takes a subscriber, and is run among the tests of `serve`.
    fn try_other_blocks(&self) {
        let pages = pages().into_iter().filter(|(name, _)| !name.ends_with("lost-slot.md"));
        for (name, text) in pages {
            for sql in blocks(&text, "sql") {
                assert_ne!(feed(&mut self.server.psql("app"), &sql).text(), "", "{name}: {sql}");
            }
            for config in blocks(&text, "toml") {
                let folder = scratch("a config");
                let config = config.replace("host=one,two ", "").replace("/var/lib/walrow/", "");
                fs::write(folder.join("walrow.toml"), config.replace("slot = \"walrow\"", "slot = \"configured\""))
                    .unwrap();
                let rows = self.shell(&folder, "walrow follow --config walrow.toml && cat changes/*").text();
                assert!(rows.contains("Customer 7") && !rows.contains("@example.com"), "{name}: {rows}");
            }
        }
    }
}

#[test]
fn the_manuals_commands_and_the_examples_in_help_run() {
    let world = World::new();
    let count: usize = pages().iter().map(|(_, text)| world.try_out(&[text])).sum();
    assert!(count >= 40, "only {count} commands were found");
    world.try_other_blocks();
    // The later commands look at what the earlier ones made.
    let (of_serve, others): (Vec<_>, _) =
        helps(&[]).into_iter().partition(|(name, _)| name.starts_with("slot") || name == "serve");
    for helps in [of_serve, others] {
        world.try_out(&helps.iter().map(|(_, help)| &**help).collect::<Vec<_>>());
    }
}

#[test]
fn each_command_has_an_example_a_man_page_and_completions_and_the_reference_has_its_options() {
    let (reference, man) = (include_str!("../../docs/commands.md"), scratch("man"));
    walrow().arg("man").arg(&man).bytes();
    let completions = ["bash", "zsh", "fish"].map(|shell| walrow().args(["completions", shell]).text());
    let helps = helps(&[]);
    assert!(helps.len() >= 15, "only {} commands were found", helps.len());
    for (name, help) in helps {
        assert!(examples(&help).iter().any(|(example, _)| example.starts_with(&format!("walrow {name} "))), "{name}");
        assert!(reference.contains(&format!("`{name}")), "{name} is not in the reference");
        let page =
            fs::read_to_string(man.join(format!("walrow-{}.1", name.replace(' ', "-")))).unwrap().replace('\\', "");
        let heads =
            help.lines().filter(|line| line.trim().starts_with('-')).flat_map(|line| line.split_whitespace().take(2));
        for option in heads.filter_map(|word| word.strip_prefix("--")?.split('[').next()).filter(|name| *name != "help")
        {
            let is_listed = [" ", "`", "["].iter().any(|after| reference.contains(&format!("--{option}{after}")));
            assert!(is_listed, "--{option} of {name} is not in the reference");
            assert!(
                page.contains(option) && completions.iter().all(|script| script.contains(option)),
                "{name} --{option}"
            );
        }
    }
}

#[test]
fn the_librarys_example_counts_the_samples_changes() {
    let command = include_str!("../../docs/library.md").lines().find_map(|line| line.trim().strip_prefix("cargo run "));
    let ["--example", name, "--", arguments @ ..] = &Vec::from_iter(command.unwrap().split(' '))[..] else { panic!() };
    // `cargo test` builds the examples, unless it is told to build only some targets.
    let program = Path::new(walrow().get_program()).with_file_name("examples").join(name);
    let counts = crate::support::process::command(program).args(arguments).current_dir(ROOT).text();
    assert!(counts.contains("public.products: 8 changes, last 5"), "{counts}");
}

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn the_manuals_links_lead_somewhere_and_each_page_is_listed() {
    for (page, text) in pages() {
        let name = Path::new(&page).file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || include_str!("../../docs/README.md").contains(&format!("]({name})")), "{name}");
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read_to_string(Path::new(&page).with_file_name(if file.is_empty() { name } else { file }));
            let target = target.unwrap_or_else(|error| panic!("{page}: {link}: {error}"));
            let is_it = |line: &str| line.starts_with('#') && anchor(line) == heading;
            assert!(heading.is_empty() || target.lines().any(is_it), "{page}: {link}");
        }
    }
}
