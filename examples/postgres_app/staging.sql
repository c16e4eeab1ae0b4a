CREATE TABLE patients (id serial PRIMARY KEY, phone text UNIQUE NOT NULL, name text NOT NULL);
CREATE TABLE slots (id serial PRIMARY KEY, starts_at timestamptz UNIQUE NOT NULL);
CREATE TABLE bookings (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    slot_id integer UNIQUE NOT NULL REFERENCES slots,
    patient_id integer NOT NULL REFERENCES patients,
    complaint text NOT NULL,
    booked_at timestamptz NOT NULL DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO patients (phone, name) VALUES ('555-0101', 'Mara'), ('555-0102', 'Tom');
INSERT INTO slots (starts_at) VALUES ('2025-03-03 15:00Z'), ('2025-03-06 09:00Z'), ('2025-03-07 11:30Z');
INSERT INTO bookings (slot_id, patient_id, complaint) VALUES (1, 2, 'check-up'), (2, 2, 'filling');
