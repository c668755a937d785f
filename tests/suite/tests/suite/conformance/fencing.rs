//! Fencing tokens grow from holder to holder.

use std::sync::Mutex;

use super::*;

#[distributed_lock(key = "k", wait = "forever", lease = lease, locker = locker)]
async fn draw(locker: &Locker, tokens: &Mutex<Vec<u64>>) -> Result<(), Error> {
    let token = lease.fence().await?;
    tokens.lock().unwrap().push(token);
    Ok(())
}

#[test]
fn tokens_grow_across_lockers_and_within_a_local_turn() {
    everywhere(async |bed| {
        let tokens = Mutex::default();
        let lockers = [&bed.ours, &bed.theirs].into_iter().cycle().take(40);
        try_join_all(lockers.map(|locker| draw(locker, &tokens))).await?;
        let tokens = tokens.into_inner()?;
        assert!(
            tokens.is_sorted_by(|earlier, later| earlier < later),
            "{tokens:?}"
        );
        assert!(i64::try_from(tokens[39]).is_ok());
        Ok(())
    });
}

#[test]
fn one_hold_has_one_token() {
    everywhere(async |bed| {
        let guard = bed.ours.lock("k").acquire().await?;
        let lease = Lease::clone(&guard);
        let (first, concurrent) = try_join!(guard.fence(), lease.fence())?;
        assert_eq!([concurrent, guard.fence().await?], [first; 2]);
        Ok(())
    });
}

#[test]
fn a_hold_that_has_ended_draws_no_token() {
    everywhere(async |bed| {
        let lease = bed
            .ours
            .lock("k")
            .run_with(|lease: Lease| async { lease })
            .await?;
        assert_fails!(lease.fence().await, Lost);
        Ok(())
    });
}

#[test]
fn a_holder_that_was_replaced_unawares_draws_no_token() {
    wherever(&[Redis], async |bed| {
        let stale = bed.ours.lock("k").ttl(LONG).acquire().await?;
        bed.await_stored("k")?;
        bed.erase("k")?;
        let _next = bed.theirs.lock("k").acquire().await?;
        assert_fails!(stale.fence().await, Lost);
        assert!(!stale.is_held());
        Ok(())
    });
}

#[test]
fn tokens_grow_although_the_counter_is_lost() {
    wherever(&[Redis], async |bed| {
        let tokens = Mutex::default();
        draw(&bed.ours, &tokens).await?;
        bed.stored_keys()?
            .iter()
            .try_for_each(|key| bed.erase(key))?;
        draw(&bed.theirs, &tokens).await?;
        let tokens = tokens.into_inner()?;
        assert!(tokens[0] < tokens[1], "{tokens:?}");
        Ok(())
    });
}
