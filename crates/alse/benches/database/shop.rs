//! Starts `shop.py` on gunicorn, with a new database.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use alse_testkit::{Client, Server, eventually};
use tempfile::TempDir;

pub struct Shop {
    gunicorn: Server,
    postgres: Server,
    _data: TempDir,
}

impl Shop {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        // PostgreSQL refuses to run as root.
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let run = if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "env" };
        let data = folder.path().join("data").display().to_string();
        let initdb = format!("{run} initdb --username=shop --no-sync {data}");
        let output = Command::new("env").args(initdb.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let mut postgres =
            Server::new(&format!("{run} postgres -D {data} -k {data} -h 127.0.0.1 -p {{port}} -F"));
        postgres.start().await;
        let app = format!("shop:app({})", postgres.address.port());
        let mut gunicorn =
            Server::new(&format!("gunicorn --bind 127.0.0.1:{{port}} --workers 2 --threads 12 {app}"));
        gunicorn.write("shop.py", include_str!("shop.py"));
        gunicorn.start().await;
        let shop = Self { gunicorn, postgres, _data: folder };
        eventually("the shop has its catalog", async || shop.client().get("/install").await.status == 200)
            .await;
        shop
    }

    pub fn client(&self) -> Client {
        Client::http1(self.gunicorn.address)
    }
}

impl Drop for Shop {
    /// Their workers would outlive a kill, and slow the next run.
    fn drop(&mut self) {
        self.gunicorn.signal("QUIT");
        self.postgres.signal("QUIT");
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
}
