//! Finds a Redis or Valkey server, or installs one under `target/servers` without root.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fmt};

use anyhow::{Context, Result, anyhow, bail, ensure};

/// The environment variable that names the server program, as a path or a name on `PATH`.
pub const SERVER_VARIABLE: &str = "LOCKRT_TEST_SERVER";

/// A server release that conda-forge has.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// What `cargo xtask test --server` calls it.
    pub name: &'static str,
    /// The package has the name of its program.
    package: &'static str,
    version: &'static str,
}

/// The supported releases.
pub const RELEASES: [Release; 4] = [
    Release::new("redis-6.2", "redis-server", "6.2.*"),
    REDIS_7,
    Release::new("redis-8", "redis-server", "8.*"),
    Release::new("valkey", "valkey-server", "*"),
];
const REDIS_7: Release = Release::new("redis-7", "redis-server", "7.*");
const OLDEST_VERSION: (u32, u32) = (6, 2);

/// The server that [`SERVER_VARIABLE`] names, else one on `PATH`, else one installed earlier, else
/// one that it installs through apt or conda-forge. The last error says how to install one.
pub fn server_binary() -> Result<PathBuf> {
    static FOUND: OnceLock<Result<PathBuf>> = OnceLock::new();
    let found = FOUND.get_or_init(find_or_install).as_ref();
    found.cloned().map_err(|error| anyhow!("{error:#}"))
}

fn find_or_install() -> Result<PathBuf> {
    if let Some(named) = named_server()? {
        return Ok(named);
    }
    for program in ["redis-server", "valkey-server"]
        .into_iter()
        .filter_map(on_path)
    {
        match check(&program) {
            Ok(()) => return Ok(program),
            Err(error) => say(format_args!("Passing over a server on PATH: {error:#}")),
        }
    }

    let servers = Servers::lock()?;
    let names = ["apt", REDIS_7.name];
    if let Some(program) = names.into_iter().find_map(|name| servers.installed(name)) {
        return Ok(program);
    }
    say(format_args!("No usable Redis or Valkey server is on PATH."));
    servers.install("apt", unpack_apt).or_else(|apt| {
        REDIS_7.install_in(&servers).map_err(|conda| {
            anyhow!(
                "no Redis or Valkey server could be installed\n  apt: {apt:#}\n  \
                 conda-forge: {conda:#}\nInstall one with `{}`, or name one in {SERVER_VARIABLE}.",
                install_command()
            )
        })
    })
}

/// The server that [`SERVER_VARIABLE`] names. A wrong name is an error, not a reason to use another.
pub fn named_server() -> Result<Option<PathBuf>> {
    let Some(name) = env::var_os(SERVER_VARIABLE).filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let program = on_path(&name).map_or_else(|| std::path::absolute(&name), Ok)?;
    check(&program).with_context(|| format!("{SERVER_VARIABLE} names no usable server"))?;
    Ok(Some(program))
}

impl Release {
    const fn new(name: &'static str, package: &'static str, version: &'static str) -> Self {
        Self {
            name,
            package,
            version,
        }
    }

    /// Returns this release's server program, installing it from conda-forge the first time.
    pub fn install(&self) -> Result<PathBuf> {
        self.install_in(&Servers::lock()?)
            .with_context(|| format!("cannot install {} from conda-forge", self.name))
    }

    fn install_in(&self, servers: &Servers) -> Result<PathBuf> {
        servers.install(self.name, |dir| {
            let manager = ["micromamba", "mamba", "conda"]
                .into_iter()
                .find_map(on_path)
                .context("none of micromamba, mamba and conda is on PATH")?;
            say(format_args!(
                "Installing {} from conda-forge in {}",
                self.name,
                dir.display()
            ));
            run(Command::new(manager)
                .args([
                    "create",
                    "--yes",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                ])
                .arg("--prefix")
                .arg(dir)
                .arg(format!("{} {}", self.package, self.version))
                .env("CONDA_PKGS_DIRS", servers.dir.join("downloads"))
                .env("CONDA_REGISTER_ENVS", "false"))?;
            Ok(dir.join("bin").join(self.package))
        })
    }
}

/// `target/servers`, locked against other test processes that find no server at the same time.
struct Servers {
    dir: PathBuf,
    _lock: File,
}

impl Servers {
    fn lock() -> Result<Self> {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
        let dir = workspace
            .context("no workspace root")?
            .join("target/servers");
        let lock = fs::create_dir_all(&dir)
            .and_then(|()| File::create(dir.join("lock")))
            .with_context(|| format!("cannot write to {}", dir.display()))?;
        lock.lock()?;
        Ok(Self { dir, _lock: lock })
    }

    fn installed(&self, name: &str) -> Option<PathBuf> {
        let program = fs::read_link(self.dir.join(name).join("ready")).ok()?;
        check(&program).is_ok().then_some(program)
    }

    /// The link `ready` is made last, so an interrupted installation is started afresh.
    fn install(&self, name: &str, fill: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<PathBuf> {
        if let Some(program) = self.installed(name) {
            return Ok(program);
        }
        let dir = self.dir.join(name);
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        let program = fill(&dir)?;
        check(&program)?;
        std::os::unix::fs::symlink(&program, dir.join("ready"))?;
        Ok(program)
    }
}

/// Unpacks `redis-server` and the libraries that the system lacks, behind a launcher script.
fn unpack_apt(dir: &Path) -> Result<PathBuf> {
    ensure!(on_path("apt-get").is_some(), "apt-get is not on PATH");
    say(format_args!(
        "Unpacking apt's redis-server in {}",
        dir.display()
    ));
    let downloads = dir.join("downloads");
    fs::create_dir_all(downloads.join("lists/partial"))?;

    let system = || {
        let mut apt = Command::new("apt-get");
        apt.current_dir(&downloads).env("LC_ALL", "C");
        apt
    };
    let private = || {
        let mut apt = system();
        apt.arg(format!("-oDir::State::Lists={}/lists", downloads.display()));
        apt.arg(format!("-oDir::Cache={}", downloads.display()));
        apt
    };
    if download(system).is_err() {
        say(format_args!(
            "The system's package lists did not serve; fetching private ones."
        ));
        run(private().arg("update"))?;
        download(private)?;
    }
    for entry in fs::read_dir(&downloads)? {
        let file = entry?.path();
        if file.extension() == Some("deb".as_ref()) {
            run(Command::new("dpkg").arg("-x").arg(file).arg(dir))?;
        }
    }
    fs::remove_dir_all(&downloads)?;

    let launcher = dir.join("redis-server");
    fs::write(&launcher, LAUNCHER)?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
    Ok(launcher)
}

const LAUNCHER: &str = r#"#!/bin/sh
here=${0%/*}
for libraries in "$here"/lib/*-linux-* "$here"/usr/lib/*-linux-*; do
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$here/usr/bin/redis-server" "$@"
"#;

fn download(apt: impl Fn() -> Command) -> Result<()> {
    let simulate = [
        "install",
        "--simulate",
        "--no-install-recommends",
        "redis-server",
    ];
    let plan = run(apt().args(simulate))?;
    let missing = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    // The program is in redis-tools, which the plan leaves out if the system has it.
    run(apt()
        .args(["download", "redis-server", "redis-tools"])
        .args(missing))
    .map(drop)
}

/// Fails unless `program` runs and is a supported version.
fn check(program: &Path) -> Result<()> {
    let banner = run(Command::new(program).arg("--version"))?;
    let program = program.display();
    match version(&banner) {
        None => bail!("{program} is not a Redis or Valkey server"),
        Some((major, minor)) if (major, minor) < OLDEST_VERSION => {
            bail!("{program} is version {major}.{minor}, and lockrt needs 6.2 or later")
        }
        Some(_) => Ok(()),
    }
}

/// Reads a banner such as `Redis server v=7.0.15 sha=00000000:0`.
fn version(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once(" v=")?.1.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn install_command() -> &'static str {
    let by_manager = [
        ("apt-get", "sudo apt-get install redis-server"),
        ("dnf", "sudo dnf install valkey"),
        ("pacman", "sudo pacman -S valkey"),
        ("apk", "sudo apk add redis"),
        ("zypper", "sudo zypper install redis"),
    ];
    match env::consts::OS {
        "macos" => "brew install redis",
        "freebsd" => "sudo pkg install redis",
        _ => by_manager
            .into_iter()
            .find(|(manager, _)| {
                Path::new("/usr/bin").join(manager).exists() || on_path(manager).is_some()
            })
            .map_or(
                "conda install -c conda-forge redis-server",
                |(_, command)| command,
            ),
    }
}

fn on_path(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .filter_map(|dir| std::path::absolute(dir.join(name.as_ref())).ok())
        .find(|program| program.is_file())
}

/// Returns what `command` printed, or fails with its complaint.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Unlike `eprintln!`, this gets past the test harness's capture.
fn say(message: fmt::Arguments) {
    writeln!(io::stderr(), "{message}").ok();
}
