//! The attributes of `lockrt`, a distributed lock on Redis.
//!
//! Depend on `lockrt`, not on this crate: it re-exports both attributes, and the code they generate
//! calls into it.

// The stages, in order: `function` (with `bindings` and `async_trait`) models the item, `arguments`
// splits the attribute into names and values, `options` (with `values`, `keys` and `template`)
// checks them, and `expand` writes the new body. `pipeline` runs the stages.
mod arguments;
mod async_trait;
mod attribute;
mod bindings;
mod errors;
mod expand;
mod function;
mod keys;
mod options;
mod pipeline;
mod template;
mod values;

use proc_macro::TokenStream;

use crate::attribute::Attribute;

/// Runs an `async fn` under a lock that is shared by every process on the same Redis.
///
/// The call takes the lock, runs the body while the lease is renewed, drops the body and its
/// arguments, and releases. The body never runs without the lock.
///
/// ```
/// use lockrt::{Locker, distributed_lock};
///
/// #[distributed_lock(key = "order:<id>", ttl = "10s")]
/// async fn pay(id: u64) -> Result<String, lockrt::Error> {
///     Ok(format!("paid {id}"))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), lockrt::Error> {
/// let locker = Locker::in_memory(); // or Locker::connect("redis://127.0.0.1:6379").await?
/// lockrt::init(locker.clone())?;
/// assert_eq!(pay(42).await?, "paid 42");
///
/// let _guard = locker.lock("order:42").acquire().await?;
/// assert!(matches!(pay(42).await, Err(lockrt::Error::Busy { .. })));
/// # Ok(())
/// # }
/// ```
///
/// # Options
///
/// | option | meaning | default |
/// | --- | --- | --- |
/// | `key = "order:<id>"` | the lock's name, a [template](#key-templates) | required, or `keys` |
/// | `keys = ["acct:<from>", "acct:<to>"]`, `keys = EXPR` | all of several locks or none; `EXPR` yields strings | |
/// | `ttl = "10s"` | how long a crashed holder blocks others; 50 ms to 30 days | 10 s |
/// | `wait = "5s"`, `wait = "forever"` | queue for the lock, first come first served | fail fast |
/// | `retries = 3`, `retry_delay = "100ms"` | instead of `wait`: try again with growing delays | 0; 100 ms |
/// | `max_hold = "5m"` | the hold ends then, as a loss | none |
/// | `min_hold = "30s"` | the key stays taken this long after the grant, though the call returns | none |
/// | `mode = "read"` | share the lock with other readers | `"write"` |
/// | `permits = 5` | this many holders at once; 1 to 1,000 | 1 |
/// | `lease = name` | binds `name: &Lease` in the body | |
/// | `on_busy = EXPR` | the return value when the lock is taken | `Error::Busy` |
/// | `on_error = FUNC` | `FUNC(lockrt::Error)` gives the return value | `From` |
/// | `on_lost = "finish"` | let the body run on after a loss | `"cancel"` |
/// | `locker = EXPR` | a `Locker` or a reference to one | that of `scope` or `init` |
/// | `crate = PATH` | for a renamed or re-exported `lockrt` | `::lockrt` |
///
/// A duration is a string such as `"250ms"` or `"1h 30m"`, checked at compile time, or a `Duration`
/// expression. Expressions may use the function's parameters.
///
/// # Key templates
///
/// A placeholder starts at a parameter, also one bound by a pattern, and goes on through fields,
/// tuple indices and calls without arguments: `<id>`, `<self.tenant>`, `<path.0>`, `<user.id()>`.
/// Its value goes in through `Display`. `<phone:hash>` inserts a digest in place of the value.
/// `<<` is a literal `<`, and braces are plain text.
///
/// ```
/// use lockrt::{Error, Locker, distributed_lock};
///
/// struct Bank {
///     name: &'static str,
///     locks: Locker,
/// }
///
/// impl Bank {
///     #[distributed_lock(
///         keys = ["<self.name>:acct:<from>", "<self.name>:acct:<to>"],
///         wait = "5s",
///         locker = self.locks,
///         lease = lease
///     )]
///     async fn transfer(&self, from: u32, to: u32) -> Result<u64, Error> {
///         assert_eq!(lease.key(), "north:acct:1");
///         lease.fence().await // a store that checks this token refuses a stale holder
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let bank = Bank { name: "north", locks: Locker::in_memory() };
/// assert!(bank.transfer(1, 2).await? < bank.transfer(2, 1).await?);
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// The function returns a `Result` whose error implements `From<lockrt::Error>`, under any alias.
/// For any other return type, `on_error` says what to return. `on_busy` comes first when the lock
/// is taken or the wait runs out.
///
/// ```
/// use lockrt::{Locker, distributed_lock};
///
/// #[distributed_lock(
///     key = "job:report",
///     min_hold = "30s",
///     on_busy = Ok("skipped"),
///     on_error = |error| Err(error.to_string())
/// )]
/// async fn report() -> Result<&'static str, String> {
///     Ok("sent")
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # Locker::in_memory().scope(async {
/// assert_eq!(report().await, Ok("sent"));
/// assert_eq!(report().await, Ok("skipped"));
/// # }).await;
/// # }
/// ```
///
/// # Cancellation and loss
///
/// Dropping the future at any point, or a panic, releases the lock. If the lock is lost, the body
/// is dropped at the await where it stands and the call fails with `Error::Lost`; what the body had
/// already done is not rolled back.
///
/// # Other attributes
///
/// Put this attribute above `#[tracing::instrument]` for the span to cover waiting and lock errors,
/// and above any attribute that removes `async`, such as `#[tokio::test]`. Methods under
/// `#[async_trait]` need nothing special. To take two locks use `keys`, not two attributes.
#[proc_macro_attribute]
pub fn distributed_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    pipeline::run(Attribute::Lock, arguments.into(), item.into()).into()
}

/// Runs an `async fn` once for all concurrent callers with the same key, in every process.
///
/// One caller runs the body and the others receive its `Ok` value, through serde. An `Err` is never
/// shared: the next waiter runs the body, as it does when the runner panics, is cancelled or dies.
/// The function returns `Result<T, E>` with `T: Serialize + DeserializeOwned`. Needs the feature
/// `single-flight`.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering};
///
/// use lockrt::{Error, Locker, single_flight};
///
/// #[single_flight(key = "idcheck:<phone:hash>", keep = "30s")]
/// async fn verify(phone: &str, billed: &AtomicU32) -> Result<bool, Error> {
///     billed.fetch_add(1, Ordering::Relaxed);
///     Ok(phone.starts_with('+'))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// lockrt::init(Locker::in_memory())?;
/// let billed = AtomicU32::new(0);
/// let answers = tokio::try_join!(verify("+15550100", &billed), verify("+15550100", &billed))?;
/// assert_eq!(answers, (true, true));
/// assert_eq!(billed.into_inner(), 1);
/// # Ok(())
/// # }
/// ```
///
/// # Options
///
/// | option | meaning | default |
/// | --- | --- | --- |
/// | `key = "price:<sku>"` | a template that names everything the value depends on | required |
/// | `keep = "30s"` | also serve the value to later callers for this long; at most 30 days | not at all |
/// | `ttl = "10s"` | how long a crashed runner blocks the others | 10 s |
/// | `wait = "5s"`, `wait = "forever"` | how long to wait for the runner | 30 s |
/// | `on_error`, `locker`, `crate` | as for [`macro@distributed_lock`] | |
///
/// A value reaches only callers whose placeholder values are the same one by one, so with
/// `"<a>:<b>"` the arguments `("x:y", "z")` never get the value of `("x", "y:z")`.
#[proc_macro_attribute]
pub fn single_flight(arguments: TokenStream, item: TokenStream) -> TokenStream {
    pipeline::run(Attribute::SingleFlight, arguments.into(), item.into()).into()
}
