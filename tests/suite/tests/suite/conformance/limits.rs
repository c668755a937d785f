//! Requests that cannot be right are refused, with the reason.

use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("k{index}")).collect()
}

#[test]
fn a_request_beyond_a_limit_is_invalid_and_names_the_cause() {
    everywhere(async |bed| {
        let lock = || bed.ours.lock("k");
        let requests = [
            (bed.ours.lock(""), "empty"),
            (bed.ours.lock_all(["k", ""]), "empty"),
            (bed.ours.lock("k".repeat(4097)), "key"),
            (bed.ours.lock("lockrt:fence"), "reserved"),
            (bed.ours.lock_all(numbered(0)), "key"),
            (bed.ours.lock_all(numbered(1001)), "keys"),
            (lock().ttl(Duration::ZERO), "ttl"),
            (lock().ttl(Duration::from_millis(49)), "ttl"),
            (lock().ttl(DAY * 30 + Duration::from_millis(1)), "ttl"),
            (lock().ttl(Duration::MAX), "ttl"),
            (lock().max_hold(Duration::ZERO), "max_hold"),
            (lock().min_hold(DAY * 31), "min_hold"),
            (lock().permits(0), "permits"),
            (lock().permits(1001), "permits"),
            (lock().permits(2).mode(Mode::Read), "permits"),
            (lock().wait(MOMENT).retries(1), "retries"),
        ];
        for (request, cause) in requests {
            let message = assert_fails!(request.acquire().await, InvalidRequest);
            assert!(
                message.contains(cause),
                "{message:?} does not mention {cause}"
            );
        }
        assert_eq!(bed.stored_keys()?, [""; 0]);
        Ok(())
    });
}

#[test]
fn a_request_at_a_limit_is_granted() {
    everywhere(async |bed| {
        let lock = || bed.ours.lock("k");
        let requests = [
            bed.ours.lock("k".repeat(4096)),
            bed.ours.lock_all(numbered(1000)).ttl(LONG),
            lock().ttl(DAY * 30),
            lock().permits(1).mode(Mode::Read),
            lock().wait(Duration::MAX).max_hold(Duration::MAX),
            lock().retries(u32::MAX).retry_delay(Duration::MAX),
            lock().min_hold(Duration::ZERO),
        ];
        for request in requests {
            request.acquire().await?.release().await?;
        }
        bed.await_clean()
    });
}

#[test]
fn the_attribute_checks_at_run_time_what_it_could_not_see() {
    #[distributed_lock(key = "<name>", ttl = ttl, on_busy = Ok(()), locker = locker)]
    async fn skippable(locker: &Locker, name: &str, ttl: Duration) -> Result<(), Error> {
        panic!("the body ran")
    }

    everywhere(async |bed| {
        assert_fails!(skippable(&bed.ours, "", LONG).await, InvalidRequest);
        assert_fails!(
            skippable(&bed.ours, "k", Duration::from_millis(10)).await,
            InvalidRequest
        );
        Ok(())
    });
}

#[test]
fn an_error_message_escapes_control_characters_in_the_key() {
    everywhere(async |bed| {
        let key = "a\n\u{1b}[2Jb";
        let _guard = bed.theirs.lock(key).acquire().await?;
        let message = assert_fails!(bed.ours.lock(key).acquire().await, Busy);
        assert!(!message.contains(char::is_control), "{message:?}");
        Ok(())
    });
}
