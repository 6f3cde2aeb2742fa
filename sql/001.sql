-- spoold's tables, version 1. "spoold db init" runs this file, and also fits
-- the tables of an original scheduler to it. See spoold-mysql(7).
--
-- A site may add columns and tables of its own. There are no foreign keys,
-- because history outlives the users and programs that it names.

CREATE TABLE IF NOT EXISTS USER (
  US_ID     INT NOT NULL AUTO_INCREMENT,
  US_LOGIN  VARCHAR(255) NOT NULL,
  US_PASSWD VARCHAR(255) NULL, -- argon2id; spoold hashes clear text that it finds here
  PRIMARY KEY (US_ID),
  UNIQUE KEY (US_LOGIN)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE IF NOT EXISTS PROGRAM (
  PR_NAME VARCHAR(255) NOT NULL, -- a file in EXE
  PRIMARY KEY (PR_NAME)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- One row for each job, refused ones too. Times are those of spoold's host.
CREATE TABLE IF NOT EXISTS JOB (
  JOB_ID         BIGINT NOT NULL,
  JOB_US_ID      INT NULL,
  JOB_PR_NAME    VARCHAR(255) NULL,
  JOB_NAMEIN     VARCHAR(1024) NULL,
  JOB_NAMEOUT    VARCHAR(1024) NULL, -- the result, below OUT
  JOB_TIMEOUT    DOUBLE NULL, -- seconds
  JOB_RESULT     INT NULL, -- the exit status
  JOB_STARTTIME  DATETIME(6) NULL,
  JOB_ENDTIME    DATETIME(6) NULL,
  JOB_EXTIME     DOUBLE NULL, -- seconds
  JOB_LOGIN      VARCHAR(255) NULL, -- stays when the user is removed
  JOB_OWNER      VARCHAR(255) NULL, -- the Unix account that the file came from
  JOB_STATE      VARCHAR(16) NULL,
  JOB_REASON     TEXT NULL,
  JOB_RANKS      INT NULL,
  JOB_SUBMITTIME DATETIME(6) NULL,
  PRIMARY KEY (JOB_ID)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- The jobs that have not ended. In order of TA_ID, this is the queue.
CREATE TABLE IF NOT EXISTS TAIL (
  TA_ID        BIGINT NOT NULL, -- the JOB_ID
  TA_US_ID     INT NULL,
  TA_PR_NAME   VARCHAR(255) NULL,
  TA_NAMEIN    VARCHAR(1024) NULL,
  TA_NAMEOUT   VARCHAR(1024) NULL,
  TA_TIMEOUT   DOUBLE NULL,
  TA_STARTDATE DATETIME(6) NULL, -- NULL while the job waits
  PRIMARY KEY (TA_ID)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A row for each version that has been applied in full.
CREATE TABLE IF NOT EXISTS SPOOLD_SCHEMA (
  SC_VERSION INT NOT NULL,
  PRIMARY KEY (SC_VERSION)
) ENGINE=InnoDB;
