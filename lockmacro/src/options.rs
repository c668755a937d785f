//! The options' meanings, their limits, and the rules between them.

use std::time::Duration;

use proc_macro2::{Ident, Span};
use syn::{Error, Expr, LitStr, Path, Result, parse_quote};

use crate::arguments::{Argument, Arguments};
use crate::attribute::Attribute;
use crate::bindings::Bindings;
use crate::errors::{Errors, fail};
use crate::keys::{self, KeySource};
use crate::values::{Limit, Value, string};

// The runtime applies the same limits to values that are only known at run time.
const THIRTY_DAYS: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const TTL: Limit<Duration> = Limit(Duration::from_millis(50)..=THIRTY_DAYS, "50 ms to 30 days");
const RETENTION: Limit<Duration> = Limit(Duration::ZERO..=THIRTY_DAYS, "at most 30 days");
const MAX_HOLD: Limit<Duration> = Limit(
    Duration::from_nanos(1)..=Duration::MAX,
    "more than zero, or leave it out for no limit",
);
const ANY_DURATION: Limit<Duration> = Limit(Duration::ZERO..=Duration::MAX, "any duration");
const PERMITS: Limit<u32> = Limit(1..=1000, "1 to 1000");
const RETRIES: Limit<u32> = Limit(0..=u32::MAX, "a number that fits a `u32`");

/// An option that is absent or mistaken is `None`, which leaves the default to the runtime.
pub(crate) struct Options {
    pub(crate) keys: Vec<KeySource>,
    pub(crate) ttl: Option<Value<Duration>>,
    pub(crate) wait: Option<Wait>,
    pub(crate) retries: Option<Value<u32>>,
    pub(crate) retry_delay: Option<Value<Duration>>,
    pub(crate) max_hold: Option<Value<Duration>>,
    pub(crate) min_hold: Option<Value<Duration>>,
    pub(crate) keep: Option<Value<Duration>>,
    pub(crate) permits: Option<Value<u32>>,
    pub(crate) reads: bool,
    pub(crate) finishes_after_loss: bool,
    pub(crate) lease: Option<Ident>,
    pub(crate) on_busy: Option<Expr>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) locker: Option<Expr>,
    pub(crate) runtime: Path,
}

pub(crate) enum Wait {
    Forever,
    AtMost(Value<Duration>),
}

impl Options {
    pub(crate) fn check(
        attribute: Attribute,
        arguments: &Arguments,
        bindings: &Bindings,
    ) -> (Self, Errors) {
        let mut errors = Errors::default();
        arguments.check_names(attribute, &mut errors);
        let mut reader = Reader {
            attribute,
            arguments,
            errors,
        };
        let key = reader.read("key", |key| keys::one(attribute, key, bindings));
        let keys = reader.read("keys", |keys| keys::several(keys, bindings));
        let options = Self {
            keys: key.or(keys).unwrap_or_default(),
            ttl: reader.read("ttl", |ttl| ttl.duration(&TTL)),
            wait: reader.read("wait", read_wait),
            retries: reader.read("retries", |retries| retries.count(&RETRIES)),
            retry_delay: reader.read("retry_delay", |delay| delay.duration(&ANY_DURATION)),
            max_hold: reader.read("max_hold", |hold| hold.duration(&MAX_HOLD)),
            min_hold: reader.read("min_hold", |hold| hold.duration(&RETENTION)),
            keep: reader.read("keep", |keep| keep.duration(&RETENTION)),
            permits: reader.read("permits", |permits| permits.count(&PERMITS)),
            reads: reader.read("mode", |mode| mode.chooses("read", "write")) == Some(true),
            finishes_after_loss: reader
                .read("on_lost", |on_lost| on_lost.chooses("finish", "cancel"))
                == Some(true),
            lease: reader.read("lease", |lease| read_lease(lease, bindings)),
            on_busy: reader.read("on_busy", |on_busy| Ok(on_busy.value.clone())),
            on_error: reader.read("on_error", |on_error| {
                on_error.code("|error| Err(error.to_string())")
            }),
            locker: reader.read("locker", |locker| locker.code("self.locks")),
            runtime: reader
                .read("crate", Argument::path)
                .unwrap_or_else(|| parse_quote!(::lockrt)),
        };
        reader.check_conflicts(&options);
        // A misspelt name is already reported, and is probably the option that seems to be missing.
        if arguments.are_all_known_to(attribute) {
            reader.check_missing();
        }
        (options, reader.errors)
    }
}

struct Reader<'a> {
    attribute: Attribute,
    arguments: &'a Arguments,
    errors: Errors,
}

impl<'a> Reader<'a> {
    fn get(&self, name: &str) -> Option<&'a Argument> {
        let allowed = self.attribute.options().contains(&name);
        self.arguments.get(name).filter(|_| allowed)
    }

    fn read<T>(&mut self, name: &str, read: impl FnOnce(&Argument) -> Result<T>) -> Option<T> {
        let argument = self.get(name)?;
        self.errors.keep(read(argument))
    }

    fn reject(&mut self, name: &str, message: &str) {
        self.read(name, |argument| fail::<()>(&argument.name, message));
    }

    fn check_conflicts(&mut self, options: &Options) {
        if self.get("key").is_some() {
            self.reject(
                "keys",
                "`key` and `keys` exclude each other; list every lock in `keys`",
            );
        }
        if self.get("wait").is_some() {
            self.reject(
                "retries",
                "`wait` and `retries` exclude each other; keep `wait` to queue for the lock, or `retries` to try again without queueing",
            );
        }
        if options.reads && matches!(options.permits, Some(Value::Known(2..))) {
            self.reject(
                "permits",
                "readers are not counted; remove `permits` or `mode = \"read\"`",
            );
        }
    }

    fn check_missing(&mut self) {
        if self.get("key").or(self.get("keys")).is_none() {
            let message = format!(
                "{} needs a key; add one such as `key = \"order:<id>\"`",
                self.attribute
            );
            self.errors.push(Error::new(Span::call_site(), message));
        }
        if self.get("retries").is_none() {
            self.reject(
                "retry_delay",
                "`retry_delay` has no effect without `retries`; remove it or add `retries = 3`",
            );
        }
    }
}

fn read_wait(wait: &Argument) -> Result<Wait> {
    if string(&wait.value).map(LitStr::value).as_deref() == Some("forever") {
        return Ok(Wait::Forever);
    }
    wait.duration(&ANY_DURATION).map(Wait::AtMost)
}

fn read_lease(lease: &Argument, bindings: &Bindings) -> Result<Ident> {
    let name = lease.variable()?;
    if bindings.iter().any(|binding| binding.variable == name) {
        return fail(
            &name,
            format!("the lease would hide the parameter `{name}`; give it another name"),
        );
    }
    Ok(name)
}
